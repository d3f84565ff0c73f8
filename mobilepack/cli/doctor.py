from mobilepack.cli.common import Json, console, print_json


def command(json: Json = False) -> None:
    """List the tools, runtimes and devices found, and how to get the rest."""
    from mobilepack.cli.results import table
    from mobilepack.pipeline.doctor import doctor

    health = doctor()
    if json:
        print_json(health)
        return
    rows = ((one.kind, one.name, "yes" if one.found else "no", one.detail) for one in health.findings)
    console().print(table(("", "Name", "Here", ""), rows))
    console().print(f"\nPython {health.python}; cache in {health.cache}", soft_wrap=True)
