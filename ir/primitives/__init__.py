"""Every primitive, by family. Importing this package fills `PRIMITIVES`.

A saved program may import it, so it does without networkx: `Graph` is named in annotations only.
"""

from .attention import *  # noqa: F403
from .attention_gradient import *  # noqa: F403
from .collectives import *  # noqa: F403
from .complex_numbers import *  # noqa: F403
from .contraction import *  # noqa: F403
from .control import *  # noqa: F403
from .elementwise import *  # noqa: F403
from .indexing import *  # noqa: F403
from .movement import *  # noqa: F403
from .quantized import *  # noqa: F403
from .reduction import *  # noqa: F403
from .structure import *  # noqa: F403
from .windows import *  # noqa: F403
