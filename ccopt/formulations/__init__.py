"""Each reformulation once, as columns and rows added to a working model."""
