"""Why a prompt fires: which tokens matter, and how few will do."""

from evoker.engine import Read, Steps, complete
from evoker.model import Ids
from evoker.results.cards import Anatomy
from evoker.results.prompts import Prompt
from evoker.search.measure import measure
from evoker.search.proposals import deletions
from evoker.search.state import Search
from evoker.search.template import PromptTemplate
from evoker.words import folded

KEEP = 0.9  # the share of the activation that the shortest prompt must keep
_GIVE_UP = 0.7  # dropping a token can raise the activation again, but seldom from this far down
_BEAM_TOKENS = 24


def dissect(exact: Search, fast: Search, best: Prompt) -> Anatomy:
    """Importances are reported, so they need `exact`. `fast` only finds prompts, which a plain pass then checks."""
    prompt = tuple(best.token_ids[slice(*best.free)])
    importance = complete(exact.engine, _importance(exact, prompt, best))
    if best.activation <= 0:
        return Anatomy(importance, None)
    return Anatomy(importance, complete(fast.engine, _shortest(fast, prompt, best)))


def _importance(search: Search, prompt: Ids, best: Prompt) -> Steps[list[float]]:
    """What is lost when a token is deleted together with its copies, in any case or spacing.

    Searches often repeat a trigger. Were one copy deleted at a time, the others would stand in
    for it, and the trigger would seem not to matter.
    """
    words = [folded(text) for text in search.template.tokens.spell(prompt)]
    ablated = {}
    for deleted in dict.fromkeys(words):
        rest = tuple(token for token, word in zip(prompt, words, strict=True) if word != deleted)
        ablated[deleted] = _readable(search.template, rest)
    # Not `search.score`: an ablation counts even where its text would tokenise differently.
    read = yield from Read(list(ablated.values()), search.objective.sites)
    values = dict(zip(ablated, search.objective(read.hidden).tolist(), strict=True))
    return [best.objective - values[word] for word in words]


def _readable(template: PromptTemplate, prompt: Ids) -> Ids:
    """The whole text. Position 0 is unlike any other, so it is followed by a newline at least."""
    whole = template.whole(prompt)
    return whole if len(whole) > 1 else whole + template.tokens.encode("\n")


def _shortest(search: Search, prompt: Ids, best: Prompt) -> Steps[Prompt]:
    """Beam search over deletions, with every suffix as a further start. It is greedy at lengths that cannot win."""
    suffixes = yield from search.score(prompt[i:] for i in range(len(prompt)))
    strong_suffixes = [suffix for suffix in suffixes if search.values[suffix] >= KEEP * best.activation]
    to_beat = min(map(len, strong_suffixes), default=len(prompt))
    beam = [prompt]
    strong_enough = []  # longest first
    for length in range(len(prompt) - 1, 0, -1):
        shorter = yield from search.score(child for parent in beam for child in deletions(parent))
        shorter += [suffix for suffix in suffixes if len(suffix) == length]
        ranked = search.best(shorter, 1 if length > to_beat else max(1, _BEAM_TOKENS // length))
        beam = [one for one in ranked if search.values[one] >= _GIVE_UP * best.activation]
        if beam and search.values[beam[0]] >= KEEP * best.activation:
            strong_enough.append(beam[0])
    for candidate in reversed(strong_enough):
        measured = measure(search.engine, search.objective, search.template, candidate)
        if measured.activation >= KEEP * best.activation:
            return measured
    return best
