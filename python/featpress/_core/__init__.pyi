"""Types of the extension module, one file per area of cpp/bindings."""

from featpress._core.archive import *  # noqa: F403
from featpress._core.codec import *  # noqa: F403
from featpress._core.features import *  # noqa: F403
from featpress._core.index import *  # noqa: F403
from featpress._core.lossless import *  # noqa: F403
from featpress._core.projection import *  # noqa: F403
from featpress._core.support import *  # noqa: F403
from featpress._core.transforms import *  # noqa: F403

class FormatError(ValueError): ...
class OutlierError(ValueError): ...

def instruction_sets() -> list[str]: ...
def instruction_set() -> str: ...
def set_instruction_set(name: str) -> None: ...
