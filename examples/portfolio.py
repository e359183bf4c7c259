"""A value-at-risk portfolio of 20 US stocks: fitted on four years of daily returns, then tested.

The prices come with skfolio: pip install "ccopt[cases]".
"""

from skfolio.datasets import load_sp500_dataset

from ccopt.cvxpy import solve
from ccopt.models.portfolio import build_portfolio

returns = load_sp500_dataset().pct_change().dropna()
past, future = returns.loc["2012":"2015"], returns.loc["2016":"2017"]

portfolio = build_portfolio(past, risk=0.05, max_share=0.25)
result = solve(portfolio.problem)

print(result)
print(f"\nDaily value at risk at 5%: {-result.objective:.2%} of wealth\n")
print(portfolio.holdings().nlargest(5).round(3).to_string())
print("\nOn the next two years:", result[portfolio.promise].validate(future))
