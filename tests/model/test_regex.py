"""Regular expressions that are compiled on first use."""

import gc
import pkgutil
import re
from importlib import import_module

import pytest

import bundler
from bundler.model.regex import LazyRegex


def test_pattern_is_compiled_on_first_use():
    regex = LazyRegex("(")
    assert regex.pattern == "("
    with pytest.raises(re.PatternError):
        regex.match("")


def test_methods_use_the_flags():
    regex = LazyRegex(rb"k(e+)y", re.IGNORECASE)
    assert regex.findall(b"KEY keey") == [b"E", b"ee"]
    assert regex.sub(b"-", b"a Key") == b"a -"


def test_every_pattern_of_the_package_is_valid():
    gc.collect()
    for module in pkgutil.walk_packages(bundler.__path__, "bundler."):
        import_module(module.name)
    regexes = [item for item in gc.get_objects() if type(item) is LazyRegex]
    assert regexes
    assert all(callable(regex.match) for regex in regexes)
