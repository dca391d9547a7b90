"""`wakepost init`: gathers the options and answers for a new gateway's folder."""

from pathlib import Path

import click

from wakepost_tools.commands import config_option, wakepost
from wakepost_tools.options import FILE
from wakepost_tools.prompts import ask, read_secret


@wakepost.command()
@config_option
@click.option("--site", help="The prefix of every topic, such as acme/izmir.  [default: wakepost]")
@click.option(
    "--host", "hosts", multiple=True, help="The host name that devices connect to.  [default: HOSTNAME.local]"
)
@click.option("--cloud", "urls", metavar="URL", multiple=True, help="The cloud broker. Repeat for a cluster.")
@click.option("--cloud-user", help="The gateway's user name at the cloud broker.")
@click.option(
    "--cloud-password-file",
    type=FILE,
    help="A file with the password, or - for stdin. Or set WAKEPOST_CLOUD_PASSWORD.",
)
@click.option("--cloud-ca", type=FILE, help="The cloud's CA certificate, if the system does not trust it.")
@click.option("--cloud-cert", type=FILE, help="A client certificate for the cloud.")
@click.option("--cloud-key", type=FILE, help="That certificate's key.")
@click.option("--budget", metavar="SIZE", help='For a metered SIM: its monthly allowance, such as "50 MB".')
@click.option(
    "--budget-day",
    type=click.IntRange(1, 28),
    help="The day on which its month begins.  [default: 1]",
)
def init(
    config_path: Path,
    site: str | None,
    hosts: tuple[str, ...],
    urls: tuple[str, ...],
    cloud_user: str | None,
    cloud_password_file: Path | None,
    budget: str | None,
    budget_day: int | None,
    **files: Path | None,
) -> None:
    """Set up a gateway in this folder.

    It writes a configuration, certificates and a first login, and overwrites nothing.
    """
    from wakepost_tools.provision.certificates import hosts_of
    from wakepost_tools.provision.initial import (
        FIRST_USER,
        PASSWORD_FILE,
        CloudOptions,
        check_unused,
        initialise,
    )

    check_unused(config_path)
    if site is None:
        site = ask("Site, the prefix of every topic", "wakepost")
    if not urls:
        urls = tuple(ask("Cloud broker, as mqtts://HOST:8883 (Enter for none)").split())
    if urls and not cloud_user and not files["cloud_cert"]:
        cloud_user = ask("User name at the cloud (Enter for none)")
    password = read_secret(cloud_password_file, "WAKEPOST_CLOUD_PASSWORD")
    if cloud_user and password is None:
        password = ask("Password at the cloud", secret=True)

    cloud_files = {option.removeprefix("cloud_"): path for option, path in files.items()}
    initialise(
        config_path,
        site,
        list(hosts),
        CloudOptions(list(urls), cloud_user, password, cloud_files, budget, budget_day),
    )
    folder = config_path.parent
    click.echo(
        f"Wrote {config_path} for the site {site}.\n"
        f"Devices will find this gateway as {hosts_of(folder / 'certs/server.pem')[0]}, "
        f"and trust {folder / 'certs/ca.pem'}.\n"
        f"The first login is {FIRST_USER}, and its password is in {folder / PASSWORD_FILE}."
    )
    if budget is not None:
        click.echo(
            "The bridge will hold readings just long enough for each month to fit the budget."
            if urls
            else "The budget applies once you have filled in [bridge], since there is no cloud broker yet."
        )
    click.echo("\nNext, run `wakepost gateway`. Then plug in a board and run `wakepost flash`.")
