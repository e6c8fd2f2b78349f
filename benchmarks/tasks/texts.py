"""Language models and taggers, fine-tuned by the Hugging Face Trainer."""

import random
from functools import cached_property
from pathlib import Path

import peft
import pyarrow.parquet
import torch
import transformers
from sklearn.metrics import f1_score

import neural_coherence as nc

from ..data import Catalog
from .plan import NO_SHIFT, Run

IGNORED, TOKENS = -100, 56
TAGS = ("O", "B-PER", "I-PER", "B-ORG", "I-ORG", "B-LOC", "I-LOC")
Row = dict[str, list[int]]


class FineTune:
    """A subclass says what the model, its examples and its score are."""

    base: str
    counts: tuple[int, ...]
    pool: range
    exam: range
    validation: range
    training: range
    batch_size: int
    checkpoints: int
    steps_between: int
    metric: str

    def __init__(self, run: Run, catalog: Catalog, folder: Path) -> None:
        self.run, self.catalog, self.folder = run, catalog, folder

    @cached_property
    def tokenizer(self) -> transformers.PreTrainedTokenizerBase:
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.base, model_max_length=TOKENS)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return tokenizer

    def build(self) -> torch.nn.Module:
        raise NotImplementedError

    def rows(self, target: str, rows: range) -> list[Row]:
        raise NotImplementedError

    def score(self, model: torch.nn.Module, rows: list[Row]) -> float:
        raise NotImplementedError

    def examples(self, target: str, rows: range) -> list:
        """As they are handed to `measure`."""
        return self.rows(target, rows)

    def collate(self, rows: list[Row]) -> dict[str, torch.Tensor]:
        return dict(transformers.DataCollatorForTokenClassification(self.tokenizer)(rows))

    def batches(self, rows: list[Row], size: int) -> list[dict[str, torch.Tensor]]:
        rows = sorted(rows, key=lambda row: len(row["input_ids"]))
        return [self.collate(rows[start : start + size]) for start in range(0, len(rows), size)]

    def train(self) -> dict[str, list[float]]:
        """Saves the checkpoints, and returns their scores on the source and on each target."""
        torch.manual_seed(0)
        exams = {target: self.rows(target, self.exam) for target in self.run.targets}
        exams["source"] = self.rows(NO_SHIFT, self.validation)
        truth: dict[str, list[float]] = {name: [] for name in exams}
        problem = self

        class Examining(transformers.Trainer):
            @torch.no_grad()
            def evaluate(self, *_: object, **__: object) -> dict[str, float]:
                for name, rows in exams.items():
                    truth[name].append(problem.score(self.model.eval(), rows))
                self.log(logged := {problem.metric: truth["source"][-1]})
                self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, logged)
                return logged

        arguments = transformers.TrainingArguments(
            str(self.folder / "run"),
            max_steps=self.checkpoints * self.steps_between,
            per_device_train_batch_size=self.batch_size,
            learning_rate=self.run.rate,
            eval_strategy="steps",
            eval_steps=self.steps_between,
            save_steps=self.steps_between,
            metric_for_best_model=self.metric,
            save_only_model=True,
            bf16=True,
            use_cpu=True,
            disable_tqdm=True,
            remove_unused_columns=False,
            report_to=[],
        )
        rows = self.rows(NO_SHIFT, self.training)
        Examining(self.build(), arguments, self.collate, rows, rows, self.tokenizer).train()
        return truth

    def measure(self, scores: list[float], store: Path) -> None:
        """The model, its task and its scores are all read from the run's files."""
        nc.measure(
            None,
            self.folder / "run",
            source=self.examples(NO_SHIFT, self.validation[:2]),
            targets={target: self.examples(target, self.pool) for target in self.run.targets},
            only_for="auto",
            groups=len(self.pool),
            store=store,
            diagnose=False,
        )


class LanguageModel(FineTune):
    counts = (5,)
    exam, validation, training = range(20, 68), range(68, 116), range(116, 244)
    batch_size, checkpoints, steps_between, metric = 4, 8, 8, "eval_loss"

    @property
    def pool(self) -> range:
        """Up to ten texts get every pass of a masked model, as five would."""
        return range(20 if self.run.task == "causal-lm" else 10)

    @property
    def base(self) -> str:
        is_causal = self.run.task == "causal-lm"
        return "distilbert/distilgpt2" if is_causal else "distilbert/distilbert-base-uncased"

    def build(self) -> torch.nn.Module:
        if self.run.task == "masked-lm":
            return transformers.AutoModelForMaskedLM.from_pretrained(self.base)
        model = transformers.AutoModelForCausalLM.from_pretrained(self.base)
        lora = peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, fan_in_fan_out=True)
        return peft.get_peft_model(model, lora) if self.run.variant == "lora" else model

    def examples(self, target: str, rows: range) -> list[str]:
        name = self.run.source if target == NO_SHIFT else target
        if name.startswith("ner_"):
            return [" ".join(row["tokens"]) for row in _tagged(self.catalog, name, rows)]
        return self.catalog.rows(name, rows)[0]

    def rows(self, target: str, rows: range) -> list[Row]:
        tokenized = self.tokenizer(self.examples(target, rows), truncation=True)["input_ids"]
        if self.run.task == "causal-lm":
            return [{"input_ids": ids, "labels": ids} for ids in tokenized]
        mask = transformers.DataCollatorForLanguageModeling(self.tokenizer, seed=0)
        return [{key: value[0].tolist() for key, value in mask([ids]).items()} for ids in tokenized * 2]

    def score(self, model: torch.nn.Module, rows: list[Row]) -> float:
        """The mean loss of a token, as transformers computes it."""
        total = count = 0.0
        for batch in self.batches(rows, 8):
            tokens = int((batch["labels"][:, self.run.task == "causal-lm" :] != IGNORED).sum())
            total, count = total + tokens * float(model(**batch).loss), count + tokens
        return total / count


class Tagger(FineTune):
    base, counts = "sentence-transformers/paraphrase-MiniLM-L3-v2", (5, 20, 100)
    pool, exam, validation, training = range(100), range(100, 500), range(500, 800), range(800, 2000)
    batch_size, checkpoints, steps_between, metric = 16, 8, 25, "eval_f1"

    def build(self) -> torch.nn.Module:
        names = {"id2label": dict(enumerate(TAGS)), "label2id": {tag: i for i, tag in enumerate(TAGS)}}
        model = transformers.AutoModelForTokenClassification.from_pretrained(self.base, **names)
        model.get_input_embeddings().requires_grad_(self.run.variant == "full")
        return model

    def sentences(self, target: str, rows: range) -> list[list[tuple[str, str]]]:
        found = _tagged(self.catalog, target if target.startswith("ner_") else self.run.source, rows)
        chance = random.Random(0)
        return [_changed(list(zip(row["tokens"], row["tags"], strict=True)), target, chance) for row in found]

    def rows(self, target: str, rows: range) -> list[Row]:
        found = []
        for sentence in self.sentences(target, rows):
            encoded = self.tokenizer(
                [word for word, _ in sentence], is_split_into_words=True, truncation=True
            )
            words = encoded.word_ids()
            labels = [
                IGNORED if word in (None, before) else TAGS.index(sentence[word][1])
                for before, word in zip([None, *words], words, strict=False)
            ]
            found.append({"input_ids": encoded["input_ids"], "labels": labels})
        return found

    def score(self, model: torch.nn.Module, rows: list[Row]) -> float:
        """Micro F1 over the words' tags other than O."""
        labels, predicted = [], []
        for batch in self.batches(rows, 32):
            is_word = batch["labels"] != IGNORED
            labels += batch["labels"][is_word].tolist()
            predicted += model(**batch).logits.argmax(-1)[is_word].tolist()
        return float(f1_score(labels, predicted, labels=range(1, len(TAGS)), average="micro"))


def _tagged(catalog: Catalog, name: str, rows: range) -> list[dict]:
    return pyarrow.parquet.read_table(catalog.folder / f"{name}.parquet").take(list(rows)).to_pylist()


def _changed(sentence: list[tuple[str, str]], how: str, chance: random.Random) -> list[tuple[str, str]]:
    def misspelt(word: str) -> str:
        if how == "no vowels":
            return word[0] + "".join(letter for letter in word[1:] if letter not in "aeiou")
        at = chance.randrange(len(word))
        return word[:at] + word[at : at + 2][::-1] + word[at + 2 :]

    if how in ("typos", "no vowels"):
        return [(misspelt(word) if chance.random() < 0.3 else word, tag) for word, tag in sentence]
    if how == "no punctuation":
        return [(bare, tag) for word, tag in sentence if (bare := "".join(filter(str.isalnum, word)))]
    return chance.sample(sentence, len(sentence)) if how == "shuffled" else sentence
