"""The numerical toolkit: linear solves, line searches and continuation. It knows no MDPs."""
