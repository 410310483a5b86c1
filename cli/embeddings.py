"""`afra embeddings`"""

from typing import Annotated

from typer import Argument, Option

from afra.schemas.errors import InputError
from afra.schemas.files import locate


def embeddings(
    model_dir: Annotated[str, Argument(help="A transformer's export, or its folder of versions.")],
    output: Annotated[str, Option(help="A new Parquet file, with `id` and `embedding`.")] = "embeddings.parquet",
) -> None:
    """Write the embedding of every item that a model can recommend, with its id."""
    import pyarrow.parquet as pq

    from afra.evaluation.diagnostics.embeddings import read_embeddings

    table, path = read_embeddings(locate(model_dir)), locate(output)
    if path.suffix != ".parquet":
        raise InputError(f"--output {output}: embeddings are written as Parquet, so end the name with .parquet")
    if path.exists():
        raise InputError(f"{path} exists: move it, or name another file with --output")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        pq.write_table(table, file)
    print(path)
