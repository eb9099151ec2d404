"""`riskfit train`."""

import logging
import sys
from pathlib import Path

from riskfit.conf_dir import CONF


def run(words: list[str]) -> int:
    import hydra
    from hydra.core.hydra_config import HydraConfig
    from hydra.core.utils import env_override
    from omegaconf import DictConfig, open_dict

    @hydra.main(version_base="1.3", config_path=str(CONF), config_name="config")
    def task(config: DictConfig) -> None:
        from riskfit.experiment.runs import write_results
        from riskfit.experiment.settings import build_settings

        with open_dict(config):
            if not config.get("experiment"):  # an empty overlay
                config.pop("experiment", None)
        settings = build_settings(config)
        result = settings.pipeline(settings)
        folder = Path(HydraConfig.get().runtime.output_dir)
        write_results(folder, result)
        print(result.summary)
        logging.getLogger(__name__).info("Results are in %s", folder)

    argv, sys.argv = sys.argv, ["riskfit train", *words]
    try:
        with env_override({"HYDRA_FULL_ERROR": "1"}):
            task()
    finally:
        sys.argv = argv
    return 0
