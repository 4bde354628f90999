"""The Mirage paper's baselines, as its code runs them. Six are other algorithms than their names.

They are here to reproduce its tables. Do not report them as the original methods.
"""
