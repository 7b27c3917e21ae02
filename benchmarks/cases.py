"""A sample of the grid of features, models, layers, latents and lengths. Most latents are MLP neurons."""

import json
import logging
import random
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import plain
from safetensors.torch import load_file, save_file

import evoker
from evoker.effects.prompts import VALIDATION

MODELS = {
    "gpt2": "openai-community/gpt2",
    "pythia": "EleutherAI/pythia-70m-deduped",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
# The papers' methods run a fixed, small number of steps.
SEARCHES = {
    "instant": {"effort": "instant"},
    "quick": {"effort": "quick"},
    "normal": {},
    "l0.1": {"effort": "quick"},
    "adapt": {"method": "adapt", "iterations": 2, "first_tokens": 300, "beam": 2},
    "gcg": {"method": "gcg", "iterations": 2},
    "beast": {"method": "beast", "first_tokens": 256, "beam": 8},
    "epo": {"method": "epo", "iterations": 2},
}
CORPUS_TOKENS, STEERED_TOKENS = 8128, 24
EXPLAINED_TOKENS = 8  # that `explain` steers
PHRASE = " green tea"
CLAMPS = 0, 10, 20, 40
WORDS = " ".join(VALIDATION).split()


@dataclass(frozen=True)
class Case:
    feature: str
    model: str
    layer: int
    latents: int
    length: int = 10
    also_command: bool = False
    again: bool = field(default=False, kw_only=True)  # a scan that is not the model's first

    def __str__(self) -> str:
        length = self.length if self.feature in (*SEARCHES, "steer") else "again" * self.again
        return f"{self.feature:9}{self.model:8}{self.layer:>5}{self.latents:>8}{length:>7}"

    def load(self, folder: Path):
        """The latents, with what is not timed made ready: seeds, a corpus or a run."""
        latents = evoker.load(f"neurons:{self.layer}", MODELS[self.model])[: self.latents]
        if self.feature in SEARCHES and "method" not in SEARCHES[self.feature]:
            evoker.visualize(latents[0], **SEARCHES[self.feature], steps=0, prompts=1, fluency="off")
        if self.again:
            evoker.scan(latents.all[-1])
        if self.feature == "examples":
            (folder / "corpus.txt").write_text(" ".join(random.Random(0).choices(WORDS, k=CORPUS_TOKENS)))
        if self.feature in ("report", "export"):
            evoker.scan(latents, out=folder / "run")
        return latents

    def in_python(self, latents, folder: Path):
        match self.feature:
            case "scan":
                return evoker.scan(latents)
            case "steer":
                return evoker.steer(latents, self._text(), tokens=STEERED_TOKENS)
            case "examples":
                return evoker.examples(latents, folder / "corpus.txt", tokens=CORPUS_TOKENS)
            case "report":
                return evoker.write_page(evoker.load_run(folder / "run").results, folder / "page.html")
            case "export":
                return evoker.export(evoker.load_run(folder / "run").results, folder / "python.csv")
            case "doctor":
                return evoker.doctor(latents)
        targets = evoker.joint(latents) if self.feature == "l0.1" else latents
        return evoker.visualize(targets, length=self.length, **SEARCHES[self.feature])

    def command(self, folder: Path) -> list[str]:
        source = [f"neurons:{self.layer}", f"0-{self.latents - 1}", "--model", MODELS[self.model], "--json"]
        match self.feature:
            case "scan":
                return ["scan", *source]
            case "steer":
                return ["steer", *source, self._text(), f"--tokens={STEERED_TOKENS}"]
            case "examples":
                return ["examples", *source, f"--corpus={folder / 'corpus.txt'}", f"--tokens={CORPUS_TOKENS}"]
            case "report":
                return ["report", str(folder / "run")]
            case "export":
                return ["export", str(folder / "run"), str(folder / "command.csv")]
            case "doctor":
                return ["doctor", f"neurons:{self.layer}", "--model", MODELS[self.model], "--json"]
        settings = [f"--set={name}={value}" for name, value in SEARCHES[self.feature].items()]
        return ["visualize", *source, f"--length={self.length}", *settings] + ["--objective=l0.1"] * (
            self.feature == "l0.1"
        )

    def plain_seconds(self, latents, meter, dtype) -> float | None:
        if self.feature in ("report", "export", "doctor"):
            return None
        model = plain.load(MODELS[self.model], latents.dictionary.model.device, dtype)
        match self.feature:
            case "scan":
                return plain.scan(model, latents, self.layer)
            case "steer":
                return plain.steer(model, latents.dictionary.tokenise(self._text()), STEERED_TOKENS)
            case "examples":
                return plain.corpus(model, self.layer, CORPUS_TOKENS)
        return plain.search(model, self.layer, meter.prompts, batches=1)

    def _text(self) -> str:
        return " ".join(WORDS[: self.length])


@dataclass(frozen=True)
class LoopCase(Case):
    """The verbs that read a user's texts. For GPT-2 the latents are the demo SAE's, repeated to the width asked for."""

    texts: int = 0  # on each side of a contrast

    def __str__(self) -> str:
        size = "" if self.feature == "label" else f"{2 * self.texts}x{self.length}" if self.texts else self.length
        return f"{self.feature:10}{self.model:7}{self.layer:>5}{self.latents:>8}{size:>8}"

    def load(self, folder: Path):
        if self.feature == "label":
            latents = super().load(folder)
            self._examples(latents, out=folder / "run")
            shutil.copytree(folder / "run", folder / "unlabelled")
            return latents
        for name, texts in self._sides().items():
            (folder / f"{name}.txt").write_text("\n".join(texts))
        _write_wide_sae(folder / "sae", max(self.latents, 512))
        logging.getLogger("evoker").setLevel(logging.ERROR)  # the copies do not reconstruct their site
        return evoker.load(folder / "sae", MODELS[self.model])[: self.latents]

    def in_python(self, latents, folder: Path):
        files = {name: folder / f"{name}.txt" for name in ("positive", "negative")}
        match self.feature:
            case "find":
                return evoker.find(latents, self._text())
            case "contrast":
                return evoker.find(latents, **files)
            case "score":
                return evoker.score(latents, **files)
            case "direction":
                return evoker.direction(latents, layer=f"0-{self.layer}", **files)
            case "clamp":
                return evoker.steer(latents, self._text(), clamp=CLAMPS, tokens=STEERED_TOKENS)
        return evoker.label(folder / "run", labeller=latents.dictionary.model)

    def command(self, folder: Path) -> list[str]:
        if self.feature == "label":
            return ["label", str(folder / "unlabelled"), "--labeller", MODELS[self.model], "--json"]
        files = [f"--{name}={folder / name}.txt" for name in ("positive", "negative")]
        sae = str(folder / "sae")
        arguments = {
            "find": ["find", sae, self._text()],
            "contrast": ["find", sae, *files],
            "score": ["score", sae, f"0-{self.latents - 1}", *files],
            "direction": ["direction", f"--layer=0-{self.layer}", *files],
            "clamp": ["steer", sae, "0", self._text(), *(f"--clamp={value}" for value in CLAMPS)],
        }
        return [*arguments[self.feature], "--model", MODELS[self.model], "--json"]

    def plain_seconds(self, latents, meter, dtype) -> float:
        source = latents.dictionary
        model = plain.load(MODELS[self.model], source.model.device, dtype)
        sides = [list(map(source.tokenise, texts)) for texts in self._sides().values()]
        match self.feature:
            case "find":
                return plain.find(model, latents, self.layer, source.tokenise(self._text()))
            case "contrast" | "score":
                return plain.contrast(model, latents, self.layer, *sides)
            case "direction":
                return plain.direction(model, self.layer, *sides)
            case "clamp":
                return plain.clamp(model, latents[0], self.layer, source.tokenise(self._text()), CLAMPS, STEERED_TOKENS)
        return plain.label(model, source.model.tokens.tokenizer, self._examples(latents))

    def _examples(self, latents, **saving):
        return evoker.examples(latents, [" ".join(random.Random(0).choices(WORDS, k=512))], context=32, **saving)

    def _sides(self) -> dict[str, list[str]]:
        """Their lengths vary from half of `length` words to one and a half times it."""
        rng = random.Random(0)
        lengths = range(self.length // 2, 3 * self.length // 2 + 1)
        texts = [" ".join(rng.choices(WORDS, k=rng.choice(lengths))) for _ in range(2 * self.texts)]
        return {"positive": texts[: self.texts], "negative": texts[self.texts :]}


@dataclass(frozen=True)
class EditCase(Case):
    """`edit` on the demo SAE: the first latents on in a sentence, or one of them off in a text that fires it."""

    on: bool = True

    def __str__(self) -> str:
        return f"{'edit on' if self.on else 'edit off':9}{self.model:8}{self.layer:>5}{self.latents:>8}{'':>7}"

    def load(self, folder: Path):
        latents = evoker.load("demo")[: self.latents]
        evoker.visualize(latents[0], steps=0, prompts=1, fluency="off")  # makes the seeds
        return latents

    def in_python(self, latents, folder: Path):
        return evoker.edit(latents, self._text(), on=self.on, off=not self.on)

    def command(self, folder: Path) -> list[str]:
        return ["edit", "demo", f"0-{self.latents - 1}", self._text(), "--on" if self.on else "--off", "--json"]

    def _text(self) -> str:
        return "We walked along the river until it rained." if self.on else "Late in the game, the Warriors had Jay"


@dataclass(frozen=True)
class ExplainCase(Case):
    """`explain` on the demo SAE. Its plain counterpart is the search, scan and steering, without the card's grafts."""

    def load(self, folder: Path):
        demo = evoker.load("demo")
        evoker.explain(demo[0], steps=0, prompts=1)  # makes the seeds and their contexts
        return demo[self._indices()]

    def in_python(self, latents, folder: Path):
        return evoker.explain(latents)

    def command(self, folder: Path) -> list[str]:
        return ["explain", "demo", ",".join(map(str, self._indices())), f"--page={folder / 'page.html'}", "--json"]

    def plain_seconds(self, latents, meter, dtype) -> float:
        source = latents.dictionary
        exact = plain.load(MODELS[self.model], source.model.device, source.model.network.dtype)
        steering = len(latents) * plain.steer(exact, source.tokenise(VALIDATION[0]), EXPLAINED_TOKENS)
        return super().plain_seconds(latents, meter, dtype) + plain.scan(exact, latents, self.layer) + steering

    def _indices(self) -> list[int]:
        return list(range(12, 12 + self.latents))


@dataclass(frozen=True)
class ElicitCase(Case):
    """`elicit` at quick effort. Its plain counterpart reads each prompt with the phrase after it."""

    def __str__(self) -> str:
        return f"{self.feature:9}{self.model:8}{'':>13}{self.length:>7}"

    def load(self, folder: Path):
        latents = evoker.load("neurons:0", MODELS[self.model])
        evoker.elicit(PHRASE, latents, effort="quick", steps=0, prompts=1)  # makes the seeds
        return latents

    def in_python(self, latents, folder: Path):
        return evoker.elicit(PHRASE, latents, effort="quick", length=self.length)

    def command(self, folder: Path) -> list[str]:
        return ["elicit", PHRASE, "--model", MODELS[self.model], "--effort=quick", f"--length={self.length}", "--json"]

    def plain_seconds(self, latents, meter, dtype) -> float:
        model = latents.dictionary.model
        ending = model.tokens.encode(PHRASE)[:-1]
        prompts = {kind: [prompt + ending for prompt in own] for kind, own in meter.prompts.items()}
        return plain.search(plain.load(MODELS[self.model], model.device, dtype), self.layer, prompts, batches=1)


def _write_wide_sae(folder: Path, width: int) -> None:
    """Copies of the demo's latents fire as sparsely as real ones."""
    demo = Path(evoker.__file__).parent / "latents" / "demo"
    config = json.loads((demo / "cfg.json").read_text())
    copies = width // config["d_sae"]
    weights = load_file(demo / "sae_weights.safetensors")
    wide = {name: weights[name].repeat(copies) for name in ("b_enc", "threshold")}
    wide |= {"W_enc": weights["W_enc"].repeat(1, copies), "W_dec": weights["W_dec"].repeat(copies, 1) / copies}
    folder.mkdir()
    save_file(weights | wide, folder / "sae_weights.safetensors")
    (folder / "cfg.json").write_text(json.dumps(config | {"d_sae": width}))


CASES = [
    Case("instant", "gpt2", 10, 1, also_command=True),
    Case("instant", "pythia", 4, 256, also_command=True),
    Case("quick", "gpt2", 10, 1, also_command=True),
    Case("quick", "gpt2", 2, 16, also_command=True),
    Case("quick", "smollm2", 3, 1, 40),
    Case("normal", "pythia", 4, 1, also_command=True),
    Case("l0.1", "gpt2", 2, 2, also_command=True),
    Case("l0.1", "pythia", 4, 16, 40),
    Case("adapt", "gpt2", 2, 1, also_command=True),
    Case("adapt", "pythia", 1, 16),
    Case("gcg", "gpt2", 10, 1, 40),
    Case("gcg", "pythia", 1, 16, also_command=True),
    Case("beast", "smollm2", 26, 1),
    Case("beast", "pythia", 1, 1, 40, also_command=True),
    Case("epo", "gpt2", 2, 1, also_command=True),
    Case("scan", "gpt2", 10, 256, also_command=True),
    Case("scan", "smollm2", 26, 256),
    Case("scan", "gpt2", 2, 16),
    Case("scan", "pythia", 4, 1, also_command=True),
    Case("scan", "pythia", 4, 1, again=True),
    Case("steer", "gpt2", 2, 1, also_command=True),
    Case("steer", "smollm2", 26, 1, 40, also_command=True),
    Case("examples", "gpt2", 2, 16, also_command=True),
    Case("examples", "pythia", 4, 1, also_command=True),
    Case("report", "pythia", 4, 256, also_command=True),
    Case("report", "pythia", 4, 1, also_command=True),
    Case("export", "pythia", 4, 256, also_command=True),
    Case("export", "pythia", 4, 1, also_command=True),
    Case("doctor", "pythia", 4, 1, also_command=True),
    Case("doctor", "smollm2", 26, 1, also_command=True),
    ExplainCase("explain", "gpt2", 8, 1, also_command=True),
    ExplainCase("explain", "gpt2", 8, 16, also_command=True),
    LoopCase("find", "gpt2", 8, 512, 5, also_command=True),
    LoopCase("find", "gpt2", 8, 16384, 15, also_command=True),
    LoopCase("contrast", "gpt2", 8, 16384, also_command=True, texts=50),
    LoopCase("contrast", "gpt2", 8, 16384, also_command=True, texts=500),
    LoopCase("score", "gpt2", 8, 1, also_command=True, texts=50),
    LoopCase("score", "gpt2", 8, 256, also_command=True, texts=500),
    LoopCase("direction", "gpt2", 8, 1, also_command=True, texts=50),
    LoopCase("direction", "gpt2", 8, 1, also_command=True, texts=500),
    LoopCase("clamp", "gpt2", 8, 1, also_command=True),
    LoopCase("label", "smollm2", 3, 1, also_command=True),
    LoopCase("label", "smollm2", 3, 4, also_command=True),
    EditCase("edit", "gpt2", 8, 1, also_command=True, on=False),
    EditCase("edit", "gpt2", 8, 4, also_command=True),
    ElicitCase("elicit", "gpt2", 11, 1, also_command=True),
    ElicitCase("elicit", "gpt2", 11, 1, 40, also_command=True),
]
START_UP = [["--help"], ["score", "demo", "12", "Hello"]]
