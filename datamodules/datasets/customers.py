"""A made-up table of customers, which needs no download."""

from pathlib import Path

from .table import Table


class Customers(Table):
    """1,200 contracts of 600 generated customers, and whether each was cancelled."""

    path: Path = Path(__file__).with_name("customers.csv")
    label: str = "churned"
    id: str | None = "contract"
    group: str | None = "customer"
