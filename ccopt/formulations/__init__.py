"""Each reformulation once, as columns and rows added to a working model.

The modules share this notation. A constraint has rows `a_k(x) @ ξ <= b_k(x)`, risk ε, and a ball of
radius ρ and order p around samples ξ_i of mass w_i. `‖a‖` is the dual of the ground norm.

| Term | Meaning |
|---|---|
| Slack, lhs, limit | `b - a @ ξ`, `a @ ξ` and b |
| Pair | One row at one sample |
| Term | A summand `z(x) * (u @ ξ)` of a row. A *constant* row has none, and a *ray* is one alone. |
| Tail | The share ε of the mass that is nearest to failure |
| Premium | `ρ ε^(-1/p)`: what the ball adds to the CVaR of a row of norm 1 |
| Magnitude, unit | The usual size of a row's slack, and of a distance |
| Separate | To add the rows that a point violates |
"""
