"""Creates conda environments.

The arguments are a cache folder, a platform or nothing for this machine's, and then
pairs of a folder and its packages.
"""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, Platform, VirtualPackage, install, solve


async def main(cache: Path, other: str, environments: list[tuple[Path, str]]) -> None:
    platform = Platform(other) if other else Platform.current()
    # One gateway reads the channel's index once for all of them.
    gateway = Gateway(cache_dir=cache / "index")
    for number, (folder, packages) in enumerate(environments, 1):
        print(f"{packages} ({number} of {len(environments)})", flush=True)
        records = await solve(
            ["conda-forge"],
            packages.split(),
            gateway=gateway,
            platforms=[platform, Platform("noarch")],
            virtual_packages=VirtualPackage.detect(),
            add_pip_as_python_dependency=True,
        )
        await install(
            records,
            folder,
            cache_dir=cache / "packages",
            platform=platform,
            execute_link_scripts=not other,
            show_progress=False,
        )
        (folder / "installed.txt").write_text(packages)


if __name__ == "__main__":
    pairs = zip(map(Path, sys.argv[3::2]), sys.argv[4::2], strict=True)
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2], list(pairs)))
    # A thread of the client may still be leaving Python, and aborts if that shuts down.
    os._exit(0)
