"""afra simulate"""

from typing import Annotated

from typer import Argument, Option

from afra.datasets import shop_size as size


def simulate(
    folder: Annotated[str, Argument(metavar="DIR", help="Where to write the tables and afra.yaml.")],
    events: Annotated[int, Option(help="Rows of the event log.")] = size.EVENTS,
    articles: Annotated[int, Option(help="Articles in the catalogue.")] = size.ARTICLES,
    outfits: Annotated[int, Option(help="Outfits made of those articles.")] = size.OUTFITS,
    days: Annotated[int, Option(help="Days that the log covers; each is one file.")] = size.DAYS,
    seed: Annotated[int, Option(help="The same seed and sizes give the same tables.")] = 0,
) -> None:
    """Write a simulated fashion shop's tables, and print the path of their config."""
    from afra.datasets import shop

    print(shop.simulate(folder, events=events, articles=articles, outfits=outfits, days=days, seed=seed))
