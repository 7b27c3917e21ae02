"""`elicit`: prompts that make the model say a text."""

import math
from dataclasses import dataclass
from typing import Any

from evoker.engine import runtime_of
from evoker.errors import EvokerError
from evoker.latents import Latent, Latents, Objective, weighted
from evoker.latents.objectives import LogProbability
from evoker.latents.phrases import phrases_among
from evoker.model import Model, load_model
from evoker.model.precision import name_of
from evoker.options import Constraints, Searching
from evoker.options.elicit import ElicitOptions
from evoker.options.signatures import takes
from evoker.options.verbs import ModelOptions
from evoker.results import Result, scalars
from evoker.results.prompts import NextToken, Point, Prompt, Step
from evoker.search import Driver, Found, Method, PromptTemplate, find_method
from evoker.verbs.leads import Lead

# Seed text only hints at a phrase, so the best start is seldom the one that leads furthest.
_WIDER = {"seed_blocks": 3, "windows": 32, "climbers": 5, "steps": 36}


@dataclass(frozen=True)
class ElicitingPrompt:
    text: str
    token_ids: list[int]  # without the start token
    log_probability: float  # of the wanted text right after the prompt, summed over its tokens
    probability: float
    over_log_probability: float | None  # the same for the rival text
    margin: float | None  # the first log-probability less the second
    cross_entropy: float  # nats, the mean over the prompt's free tokens
    tokens: list[str]
    free: tuple[int, int]  # the start and stop of the searched tokens in `token_ids`
    next_tokens: list[NextToken]


@dataclass(frozen=True, kw_only=True)
class Elicitation(Result):
    target: str
    target_ids: list[int]
    over: str | None
    prompts: list[ElicitingPrompt]  # best first
    method: str
    model: str
    start_token: str | None  # read before every prompt, and not part of its text
    dtype: str  # of the reported figures
    search_dtype: str
    seed: int
    candidates: int
    seconds: float
    interrupted: bool
    curve: list[Point]
    trajectory: list[Step]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"place": place, **scalars(prompt), "token_ids": prompt.token_ids, **scalars(self)}
            for place, prompt in enumerate(self.prompts, 1)
        ]


def log_probability(text: str, model: str | Any) -> LogProbability:
    """An objective: the log-probability that the model says `text` right after the prompt.

    `model` is a hub id, a folder, a model, or latents on one. To combine it with latents, give those.

    Example:
        latents = evoker.load("demo")
        wine = evoker.log_probability(" red wine", latents)
        quietly = evoker.Objective([wine, latents[12]], lambda x: x[:, 0] - x[:, 1].relu())
        print(evoker.visualize(quietly, effort="quick").prompts[0].activations)
    """
    loaded, bos = _model_and_bos(model, ModelOptions())
    return LogProbability(loaded, _as_phrase(text), bos)


@takes(ElicitOptions)
def elicit(text: str, options: ElicitOptions) -> Elicitation:
    """Find prompts after which the model says `text`, or prefers it over another.

    The text is taken as it is, so start it with a space if it should be a new word. Ctrl-C returns the best so far.

    Example:
        result = evoker.elicit(" green tea", "openai-community/gpt2", ban=["green", "tea"], effort="quick")
        print(result.prompts[0].text, result.prompts[0].probability)
    """
    text = _as_phrase(text)
    if options.over is not None and _as_phrase(options.over) == text:
        raise EvokerError("The text and its rival (--over) are the same.")
    method = _method(options)
    model, bos = _model_and_bos(options.model, options)
    with model.in_use():
        objective: Objective = LogProbability(model, text, bos)
        if options.over is not None:
            objective = weighted([*objective.latents, LogProbability(model, options.over, bos)], [1, -1])
        template = PromptTemplate(options.only(Constraints), objective.dictionary)
        driver = Driver(runtime_of(model).engine("search"), method, template, options.only(Searching))
        return _record(driver, _search(driver, objective), options)


def _method(options: ElicitOptions) -> Method:
    is_usual = options.method == "evoke" and options.method_settings.get("effort", "normal") == "normal"
    return find_method(options.method, (_WIDER if is_usual else {}) | options.method_settings)


def _as_phrase(text: object) -> str:
    if not isinstance(text, str):
        raise EvokerError(f"Expected one text for the model to say, not a {type(text).__name__}.")
    if not text:  # said before a model is loaded
        raise EvokerError("The phrase is empty.")
    return text


def _model_and_bos(model: str | Any, options: ModelOptions) -> tuple[Model, bool]:
    """Latents bring their own rule for the start token."""
    bos = options.bos is not False
    if isinstance(model, Latent | Latents | Lead):
        bos = model.dictionary.prepend_bos if options.bos is None else bos
        model = model.dictionary.model
    return load_model(model, options.tokenizer, options.device, options.dtype, options.allow_pickle), bos


def _search(driver: Driver, objective: Objective) -> Found:
    try:
        (found,) = driver.search([objective])
    except KeyboardInterrupt:
        if not (unfinished := driver.unfinished()):
            raise
        return unfinished[0]
    return found


def _record(driver: Driver, found: Found, options: ElicitOptions) -> Elicitation:
    model = driver.engine.model
    target = phrases_among(found.objective.sites)[0]
    return Elicitation(
        target=target.text,
        target_ids=list(target.ids),
        over=options.over,
        prompts=list(map(_prompt, found.prompts)),
        method=driver.method.name,
        model=model.name,
        start_token=model.tokens.decode(driver.template.start) or None,
        dtype=model.dtype,
        search_dtype=name_of(driver.engine.dtype),
        seed=options.seed,
        candidates=found.candidates,
        seconds=found.seconds,
        interrupted=found.interrupted,
        curve=found.curve,
        trajectory=found.trajectory,
    )


def _prompt(measured: Prompt) -> ElicitingPrompt:
    own, *rivals = measured.activations
    return ElicitingPrompt(
        text=measured.text,
        token_ids=measured.token_ids,
        log_probability=own,
        probability=math.exp(own),
        over_log_probability=rivals[0] if rivals else None,
        margin=own - rivals[0] if rivals else None,
        cross_entropy=measured.cross_entropy,
        tokens=measured.tokens,
        free=measured.free,
        next_tokens=measured.next_tokens,
    )
