"""Loading a transformers model quietly, wholly, and without running anybody's code."""

from typing import Any

from transformers.utils import logging

from rotbench.errors import RotbenchError, first_line, some


def load_pretrained(kind: Any, name: str, may_lack: str | None = None, **options: Any) -> Any:
    """`kind.from_pretrained`, but a weight that the files lack is an error, not a random start."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        model, loading = kind.from_pretrained(
            name, output_loading_info=True, trust_remote_code=False, use_kernels=False, **options
        )
    except Exception as error:  # The hub's clients raise many unrelated types.
        raise RotbenchError(
            f"{name}: not a folder or a Hugging Face model that loads: {first_line(error)}"
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
    missing = sorted(key for key in loading["missing_keys"] if not may_lack or may_lack not in key)
    if missing:
        raise RotbenchError(f"{name}: its files lack the weights {some(missing, 3)}")
    return model.eval()
