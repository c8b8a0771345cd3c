"""Newton's method with GMRES for its steps, for a regularizer that is a sum of powers.

- `masses` poses the equation u = ln m on layers, and `iteration` solves it.
- `sweeps` and `triples` evaluate it and its derivative, with `states` for each state's own part.
- `first_attempt` joins it to the certificate, for runs and for small steps.
- `cycles` is the method without layers.
"""
