"""Tables read from CSV, TSV, Excel and Parquet files, as people really save them."""
