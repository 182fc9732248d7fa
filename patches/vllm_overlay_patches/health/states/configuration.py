"""Publishes which conditions of patches and advisories the server meets, for `status --url`."""

from typing import Any

from vllm_overlay import Target, warning_instead
from vllm_overlay.advisories.shipped import conditions
from vllm_overlay.configuration import Configuration, devices_here
from vllm_overlay_patches.health import metrics
from vllm_overlay_patches.hook_points import web


def publish_as_the_server_starts(target: Target) -> None:
    web.APP.before(target, _extend_the_lifespan)


def _extend_the_lifespan(app: Any) -> None:
    """The application's state gets the engine's config only after the routes have been registered."""
    vllms_lifespan = app.router.lifespan_context

    def lifespan(running: Any) -> Any:
        with warning_instead("the server's configuration cannot be published"):
            _publish(app.state)
        return vllms_lifespan(running)

    app.router.lifespan_context = lifespan


def _publish(state: Any) -> None:
    if config := getattr(state, "vllm_config", None):
        meaning = "1 if the server has this kind of model, flag or device, and 0 if it does not."
        gauge = metrics.gauge("vllm:overlay_configuration", meaning, "has")
        configuration = Configuration(state.args, config.model_config, devices_here())
        for entry, answer in configuration.answers(conditions()).items():
            gauge.labels(entry).set(answer)
