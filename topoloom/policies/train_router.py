"""`train`: the entry point to the routers' recipes. It imports torch only when called."""

from collections.abc import Callable

from topoloom.errors import InputError, needs_extra, suggest
from topoloom.evaluation.recording import Recording, as_recording
from topoloom.files import PathLike
from topoloom.policies import ROUTERS
from topoloom.policies.routing.config import DEFAULT_ENCODER, check_settings
from topoloom.policies.routing.router import Router


def train(
    method: str,
    recording: Recording | PathLike,
    out: PathLike | None = None,
    *,
    cost_ratio: float | None = None,
    seed: int = 0,
    encoder: str = DEFAULT_ENCODER,
    progress: bool = False,
) -> Router:
    """Train a router on a recording. The held-out rows are set aside first, and never read.

    Args:
        method: `adaptive`, `evolve-router` or `puppeteer`.
        recording: A recording, or its folder. Rows marked `test`, else `dev`, else a seeded
            quarter are held out.
        out: A folder to save the policy in, for `load_policy`.
        cost_ratio: A cap on mean cost, relative to the best single worker. For `adaptive` it is
            1 by default, and for the others there is none.
        seed: The same seed gives the same split and the same policy.
        encoder: A text encoder's hub name or folder, or `hashing`, which needs no download.
        progress: Show progress bars.
    """
    if method not in ROUTERS:
        raise InputError(f"There is no router {method!r}. {suggest(method, ROUTERS)}")
    check_settings(out, cost_ratio, seed)
    training, _ = as_recording(recording).split(seed)
    with needs_extra("learn", "Training a router"):
        from topoloom.policies.adaptive.recipe import train_adaptive
        from topoloom.policies.evolve_router.recipe import train_evolve_router
        from topoloom.policies.neural.fitting import one_thread
        from topoloom.policies.neural.pyg import import_pyg_layers
        from topoloom.policies.neural.training_set import TrainingSet
        from topoloom.policies.puppeteer.recipe import train_puppeteer

    if method == "evolve-router":
        import_pyg_layers(method)  # refuse before the recording is encoded
    recipes: dict[str, Callable[[TrainingSet, float | None], Router]] = {
        "adaptive": train_adaptive,
        "evolve-router": train_evolve_router,
        "puppeteer": train_puppeteer,
    }
    data = TrainingSet.prepare(training, encoder, seed, progress)
    with one_thread():
        router = recipes[method](data, cost_ratio)
    if out is not None:
        router.save(out)
    return router
