"""pyproject.toml describes the package. This only empties the build folder, which setuptools keeps between builds:
a module that has moved would otherwise be installed in both places."""

import shutil

from setuptools import setup
from setuptools.command.build import build


class CleanBuild(build):
    def run(self) -> None:
        shutil.rmtree(self.build_lib, ignore_errors=True)
        super().run()


setup(cmdclass={"build": CleanBuild})
