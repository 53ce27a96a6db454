"""Install the compilers of other SDK releases with uv, each into its own cached environment."""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from bundler.diagnose.sdk.packages import PIP_INDEX
from bundler.diagnose.sdk.release_table import parse_version
from bundler.host.commands import CommandError, Subprocess
from bundler.job.launch import get_job_environment
from bundler.model.errors import BundlerError, describe_error
from bundler.model.regex import LazyRegex
from bundler.repro.compiler import COMPILER, Compiler
from bundler.repro.releases import CompilerRelease

# These would load the job's packages in place of the environment's.
_PYTHON_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX")
_INDEX_VARIABLES = ("UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_NETWORK_ERROR = LazyRegex(r"Failed to fetch|error sending request")


class InstallError(BundlerError):
    """The compiler of one release could not be installed."""


class IndexUnreachableError(InstallError):
    """The package index does not respond, so no release can be downloaded."""


class CompilerCache:
    """A directory of virtual environments, one for each compiler version and index."""

    def __init__(self, index_url: str | None) -> None:
        """Use only `index_url` if it is given; else Neuron's index, and PyPI for dependencies."""
        if not (uv_path := shutil.which("uv")):
            raise BundlerError("--releases needs uv on PATH; install it with `pip install uv`")
        self._uv_path = os.path.abspath(uv_path)
        cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        self.directory = Path(cache_home, "neuron-bundle", "compilers").absolute()
        self._index_digest = hashlib.sha256((index_url or PIP_INDEX).encode()).hexdigest()[:8]
        self._variables = _remove_variables(get_job_environment(), _PYTHON_VARIABLES)
        # An index URL can contain a password, which other users could read in uv's arguments.
        if index_url:
            self._uv_variables = _remove_variables(self._variables, _INDEX_VARIABLES)
            self._uv_variables["UV_DEFAULT_INDEX"] = index_url
        else:
            indexes = f"{PIP_INDEX} {self._variables.get('UV_INDEX', '')}"
            self._uv_variables = self._variables | {"UV_INDEX": indexes.strip()}

    def is_installed(self, release: CompilerRelease) -> bool:
        return self._get_environment_path(release).is_dir()

    def get_compiler(self, release: CompilerRelease, should_cancel: Callable[[], bool]) -> Compiler:
        """Return the compiler of `release`, installing it unless it is cached.

        Raise `InstallError` if that fails, or is cancelled by `should_cancel`.
        """
        environment = self._get_environment_path(release)
        if self.is_installed(release):
            with suppress(InstallError):
                return self._verify_compiler(environment, release)
            shutil.rmtree(environment, ignore_errors=True)  # for example, its Python was removed
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(prefix=".", dir=self.directory) as draft_directory:
                draft = Path(draft_directory, "environment")
                self._install_release(release, draft, should_cancel)
                self._verify_compiler(draft, release)
                with suppress(OSError):  # a concurrent run installed it first
                    draft.rename(environment)
        except OSError as error:
            raise BundlerError(
                f"cannot write to {self.directory}: {describe_error(error)}; set XDG_CACHE_HOME"
            ) from error
        return self._verify_compiler(environment, release)

    def _get_environment_path(self, release: CompilerRelease) -> Path:
        return self.directory / f"{release.version}-{self._index_digest}"

    def _install_release(
        self, release: CompilerRelease, environment: Path, should_cancel: Callable[[], bool]
    ) -> None:
        python, requirement = environment / "bin/python", f"{COMPILER}=={release.version}"
        for arguments in (
            ["venv", "--no-project", "--relocatable", "--python", release.python, str(environment)],
            ["pip", "install", "--python", str(python), "--only-binary", COMPILER, requirement],
        ):
            process = Subprocess(
                [self._uv_path, "--quiet", "--color=never", *arguments],
                timeout_seconds=None,
                directory=self.directory,  # the working directory may contain a uv.toml
                merge_stderr=True,
                variables=self._uv_variables,
            )
            try:
                status = process.wait(should_cancel)
            except CommandError as error:
                raise InstallError(str(error)) from error
            if status:
                process.output.seek(0)
                message = " ".join(process.output.read().decode(errors="replace").split())
                is_unreachable = arguments[0] == "pip" and _NETWORK_ERROR.search(message)
                raise (IndexUnreachableError if is_unreachable else InstallError)(message)

    def _verify_compiler(self, environment: Path, release: CompilerRelease) -> Compiler:
        """Return the compiler in `environment`, if it starts and has the version of `release`."""
        bin_directory = environment / "bin"
        search_path = os.pathsep.join([str(bin_directory), *os.get_exec_path(self._variables)])
        compiler = Compiler.from_program(
            str(bin_directory / COMPILER), self._variables | {"PATH": search_path}
        )
        if not compiler or parse_version(compiler.version) != parse_version(release.version):
            raise InstallError(
                f"`{COMPILER} --version` does not print {release.version}; "
                "the package is a placeholder, or does not run on this machine"
            )
        return compiler


def _remove_variables(variables: dict[str, str], names: tuple[str, ...]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in names}
