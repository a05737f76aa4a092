"""The one check of a stored format's version."""

from topoloom.errors import InputError, TopoloomError


def check_version(
    found: object, newest: int, source: str, error: type[TopoloomError] = InputError
) -> None:
    """Refuse what a later release wrote. `source` begins the message, such as a file's path."""
    if isinstance(found, int) and found > newest:
        raise error(
            f"{source} has format_version {found}, and this Topoloom reads up to {newest}. "
            "Upgrade Topoloom."
        )
