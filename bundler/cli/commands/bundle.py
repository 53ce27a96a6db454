"""`neuron-bundle [--issue] [-- COMMAND...]`: the default command and its options."""

from pathlib import Path
from typing import Any, get_args
lazy from difflib import get_close_matches

import click

from bundler import __version__
from bundler.cli import options
from bundler.cli.args import CliArgs
from bundler.cli.inputs import MultiFileCommand
from bundler.cli.main import COMMANDS
from bundler.cli.redaction import (
    add_redaction_options,
)
from bundler.model.errors import require_linux
from bundler.model.processes import HANG_AFTER_SECONDS
from bundler.model.report import Symptom
lazy from bundler.cli.bundling import BundleCommand
lazy from bundler.cli.wrapping import run_wrapped_job

_OPTION_GROUPS = {
    "What to bundle": "--log --hlo --no-hlo --include --include-cell --command --dir --python "
    "--root --baseline",
    "A job that is running, or is run through --": "--pid --always --hang-after",
    "The issue": "--issue --symptom --title --description --model --workload --expected --actual "
    "--instance-type --repo --template --follow-up --online",
    "Privacy": "--redact --keep --keep-names --keep-weights --dry-run",
    "Output": "--output --max-size --json --no-input",
    "Clusters": "--slurm --slurm-job --kubernetes --namespace --context --sagemaker --node-timeout",
    "For AWS support": (
        "--profile --allow-paths --answer --format --encrypt --keep-identities "
        "--private-artifacts --upload"
    ),
}


_SHORT_HELP = """\
Usage: neuron-bundle [OPTIONS] [-- COMMAND...]
Turn a failed AWS Neuron job into a diagnosis, a redacted bundle and an issue.

Main options (--help lists all):
  --issue             Also write a GitHub issue and a review page.
  -- python train.py  Run a job, and bundle it if it fails.
  --log FILE...       The output of a job that has failed already.
  --include FILE      Add your script as the reproducer.
  --follow-up BUNDLE  Write a comment for the open ticket of that bundle.

Commands, each with its own --help:"""


class _GroupedHelpCommand(MultiFileCommand):
    """A command whose --help lists the options in groups."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the options to `formatter` by group, with ungrouped options last."""
        ungrouped = self.get_params(ctx)
        sections = {}
        for heading, names in _OPTION_GROUPS.items():
            sections[heading] = [
                parameter for parameter in ungrouped if set(parameter.opts) & set(names.split())
            ]
            ungrouped = [parameter for parameter in ungrouped if parameter not in sections[heading]]
        sections["Other options"] = ungrouped
        for heading, parameters in sections.items():
            rows = [row for option in parameters if (row := option.get_help_record(ctx))]
            with formatter.section(heading):
                formatter.write_dl(rows)


def _print_short_help(context: click.Context, _option: click.Parameter, is_set: bool) -> None:
    if not is_set or context.resilient_parsing:
        return
    commands = (f"  {name:12}{summary}" for name, summary in COMMANDS.items() if summary)
    click.echo("\n".join([_SHORT_HELP, *commands]))
    context.exit()


def _describe_unexpected_argument(argument: str) -> str:
    if argument in COMMANDS:
        return f"Put the command {argument!r} first, before its options."
    if close_matches := get_close_matches(argument, COMMANDS, n=1, cutoff=0.75):
        return f"{argument!r} is not a command. Did you mean {close_matches[0]!r}?"
    return f"{argument!r} is not a command. Put a job after --, and a log after --log."


@click.command(
    cls=_GroupedHelpCommand,
    options_metavar="[OPTIONS] [-- COMMAND...]",
    # Stop at the first positional argument, so that a job without `--` gets no option errors.
    context_settings={
        "allow_extra_args": True,
        "allow_interspersed_args": False,
        "help_option_names": ["--help"],
    },
)
@click.option("--issue", is_flag=True, help="Also write a GitHub issue and a review page.")
@click.option(
    "--log",
    "logs",
    metavar="FILE...",
    multiple=True,
    help="The job's output: text, .gz, .ipynb, a directory of logs, or - for standard input.",
)
@click.option(
    "--hlo",
    "graphs",
    metavar="FILE|DIR",
    multiple=True,
    help="Add a graph, or pick the failing one from a directory.",
)
@click.option("--no-hlo", is_flag=True, help="Leave graphs out.")
@options.keep_weights_option
@click.option(
    "--include",
    "includes",
    metavar="FILE",
    multiple=True,
    help="One more text file, redacted; the issue shows a short script. Repeatable.",
)
@click.option("--include-cell", is_flag=True, help="Add the source of a notebook's failing cell.")
@click.option("--command", metavar="TEXT", help="The command that failed, if not run through --.")
@click.option("--always", is_flag=True, help="Bundle a job run through -- even if it succeeds.")
@click.option(
    "--symptom",
    type=click.Choice(get_args(Symptom)),
    help="What you see, if no error shows it. Implies --always.",
)
@click.option(
    "--baseline", metavar="BUNDLE", help="A run that worked; the issue says what changed."
)
@click.option(
    "--follow-up",
    metavar="BUNDLE",
    help="Write a comment for the open ticket of that bundle. Implies --always.",
)
@click.option(
    "--pid",
    type=click.IntRange(1),
    metavar="PID",
    help="Bundle a job that is running, with its stacks. It is not paused.",
)
@click.option(
    "--hang-after",
    type=options.SECONDS_TYPE,
    default=HANG_AFTER_SECONDS,
    metavar="SECONDS",
    help="Sample the stacks of a job run through -- once it is silent for so long. Default: 60.",
)
@click.option(
    "--dir",
    "directory",
    type=options.DIRECTORY_TYPE,
    metavar="DIR",
    help="Where the job ran. Default: here.",
)
@click.option("--python", type=Path, metavar="PATH", help="The job's interpreter or environment.")
@click.option(
    "--root",
    type=options.DIRECTORY_TYPE,
    metavar="DIR",
    help="Examine a mounted tree in place of this machine.",
)
@click.option("--title", help="The issue's title.")
@click.option("--description", help="What you were doing.")
@click.option("--model", help="The model's name.")
@click.option("--workload", help="Training or inference.")
@click.option("--expected", help="The values or the speed that you expected.")
@click.option("--actual", help="The values or the speed that you got.")
@options.instance_type_option
@options.repository_option
@click.option("--no-input", is_flag=True, help="Ask nothing.")
@options.template_option
@click.option(
    "-o", "--output", type=Path, metavar="DIR|FILE.zip", help="Where to write. Default: here."
)
@click.option("--format", type=click.Choice(["zip", "7z"]), help="7z is for private hand-off.")
@click.option(
    "--encrypt",
    is_flag=True,
    help="Encrypt a 7z, with a passphrase from a prompt or NEURON_BUNDLE_PASSPHRASE.",
)
@click.option(
    "--keep-identities",
    is_flag=True,
    help="With --encrypt: leave host names and instance ids in the archive.",
)
@click.option(
    "--private-artifacts",
    is_flag=True,
    help="With --encrypt: add the NEFF, inputs, profiles, core dumps and kernels, unredacted.",
)
@options.max_size_option
@add_redaction_options
@click.option(
    "--profile",
    metavar="NAME|FILE",
    help="What support asked for: minimal, compiler, runtime, full, or their file.",
)
@click.option("--allow-paths", is_flag=True, help="Consent to the profile's extra paths.")
@click.option("--answer", "answers", multiple=True, help="Answer the profile's next question.")
@click.option("--slurm", is_flag=True, help="Collect from every node of the current Slurm job.")
@click.option("--slurm-job", metavar="ID", help="Collect from every node of that Slurm job.")
@click.option(
    "--kubernetes",
    metavar="KIND/NAME|SELECTOR",
    help="Collect from a workload's pods, through kubectl.",
)
@click.option("--namespace", metavar="NAME", help="With --kubernetes. Default: kubectl's.")
@click.option("--context", metavar="NAME", help="With --kubernetes. Default: kubectl's.")
@click.option("--sagemaker", metavar="NAME", help="Collect from a training job or an endpoint.")
@click.option(
    "--node-timeout",
    type=options.SECONDS_TYPE,
    default=45,
    metavar="SECONDS",
    help="How long to wait for the nodes. Default: 45.",
)
@click.option("--online", is_flag=True, help="Look for duplicate issues and the newest releases.")
@click.option("--upload", metavar="URL", help="PUT the bundle to a presigned URL.")
@click.option("--dry-run", is_flag=True, help="List what would go in; write nothing.")
@options.json_option
@click.option(
    "-h",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_short_help,
    help="Show the main options and the commands.",
)
@click.version_option(__version__, prog_name="neuron-bundle")
@click.pass_context
def run_command(context: click.Context, /, **option_values: Any) -> int:
    """Turn a failed AWS Neuron job into a diagnosis, a redacted bundle and a filled issue.

    \b
    neuron-bundle --issue                     the latest failure on this machine
    neuron-bundle --issue --log train.log     the failure in a log
    neuron-bundle --issue -- python train.py  run a job, and bundle it if it fails
    """
    if context.args:
        raise click.UsageError(_describe_unexpected_argument(context.args[0]))
    if context.obj == []:
        raise click.UsageError("No command follows --.")
    if context.obj and option_values["pid"]:
        raise click.UsageError("Give --pid or a command after --, not both.")
    if option_values["slurm"] or option_values["slurm_job"]:
        require_linux("collecting from Slurm")
    option_values["always"] |= bool(option_values["follow_up"])
    if context.obj:
        require_linux("running a job through --")

        return run_wrapped_job(context.obj, CliArgs(**option_values))

    return BundleCommand(CliArgs(**option_values)).run_without_job()
