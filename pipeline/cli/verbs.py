"""What each verb does. Each imports what it needs, and returns the exit status."""

from argparse import Namespace

from pipeline.config.command import Command


def train(arguments: Namespace) -> int:
    from pipeline.sweep.session import open_session

    if arguments.cfg or arguments.info:
        return _show(arguments)
    with open_session() as session:
        from pipeline.sweep.driver import run_sweep

        return 1 if run_sweep(_command(arguments), session).selection.failed else 0


def check(arguments: Namespace) -> int:
    from pipeline.sweep.session import open_session

    if arguments.cfg or arguments.info:
        return _show(arguments)
    with open_session() as session:
        from pipeline.sweep.driver import check_sweep

        check_sweep(_command(arguments), session)
    return 0


def ui(arguments: Namespace) -> int:
    from pipeline.config.resolve import sweep_settings
    from pipeline.tracking import ui
    from pipeline.tracking.location import tracking_uri, without_password

    uri = tracking_uri(sweep_settings(arguments.overrides))
    if uri.startswith(("http", "databricks")):
        print(f"The tracking server has a UI of its own: {without_password(uri)}")
        return 0
    page, port = ui.first_page(uri), ui.free_port(arguments.port)
    print(f"MLflow's UI is starting, and Ctrl-C stops it. Open http://{ui.HOST}:{port}{page}", flush=True)
    return ui.serve(uri, port)


def _show(arguments: Namespace) -> int:
    from pipeline.config import show

    if arguments.info:
        show.show_info(_command(arguments), arguments.info)
    else:
        print(show.config_text(_command(arguments), arguments.cfg, arguments.package), end="")
    return 0


def _command(arguments: Namespace) -> Command:
    return Command(
        tuple(arguments.overrides),
        arguments.multirun,
        tuple(arguments.config_dir),
        arguments.config_path,
        arguments.config_name.removesuffix(".yaml"),
    )
