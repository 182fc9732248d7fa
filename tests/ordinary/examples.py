"""Seeded Pydantic models, made of its standard types and constraints, each with a value that it accepts."""

import datetime
import decimal
import enum
import ipaddress
import random
import uuid
from typing import Annotated, Literal, NamedTuple

import pydantic
from pydantic import Field

WORDS = (
    *("crédit", "débit", "°C", "Québec", "größe", "Straße", "año", "média", "ação", "smörgås", "İstanbul"),
    *("Привет", "ελπίδα", "東京", "温度", "서울", "مرحبا", "שלום", "नमस्ते", "Việt", "ok 👍", "½ cup", "plain"),
)
NAMES = ("größe", "année", "名前", "город", "país", "name", "unit", "count", "città", "değer")


class Example(NamedTuple):
    model: type[pydantic.BaseModel]
    value: dict
    """As JSON has it."""


class Cat(pydantic.BaseModel):
    kind: Literal["chat"]
    lives: Annotated[int, Field(ge=0, le=9)]


class Dog(pydantic.BaseModel):
    kind: Literal["Hündin"]
    name: Annotated[str, Field(max_length=20)]


class Node(pydantic.BaseModel):
    label: str
    children: list["Node"]


def text(**constraints):
    return Annotated[str, Field(**constraints)]


def fields(dice):
    """Each is a type and a value of it."""
    word, others = dice.choice(WORDS), dice.sample(WORDS, 3)
    members = enum.Enum("Choice", {f"member{at}": each for at, each in enumerate(others)})
    return [
        (str, word),
        (str, f'"{word}"\n'),
        (text(max_length=dice.choice([12, 64, 500, 4000])), word),
        (text(min_length=1), word),
        (text(min_length=2, max_length=80, description=" ".join(others)), word),
        (text(pattern=r"^(asc|desc)$", min_length=1), "desc"),
        (text(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$", max_length=64), "a-slug-7"),
        (text(pattern=r"^[a-zA-Z0-9 ]+$", max_length=500), "Two words"),
        (text(pattern=r"^[a-zà-ÿ]+$"), "crédit"),
        (text(pattern=r"^\d{3}-\d{4}$"), "555-0100"),
        (Literal[tuple(others)], others[0]),
        (Literal[word], word),
        (members, others[1]),
        (int, dice.randint(-999, 999)),
        (pydantic.PositiveInt, dice.randint(1, 999)),
        (Annotated[int, Field(ge=1, le=120)], dice.randint(1, 120)),
        (Annotated[int, Field(multiple_of=5)], 5 * dice.randint(1, 40)),
        (float, dice.randint(0, 999) / 8),
        (Annotated[float, Field(ge=0, le=1)], 0.25),
        (Annotated[float, Field(multiple_of=0.01)], 19.99),
        (decimal.Decimal, "12.5"),
        (bool, dice.random() < 0.5),
        (pydantic.HttpUrl, "https://example.org/caf%C3%A9"),
        (pydantic.AnyUrl, "s3://bucket/key"),
        (pydantic.EmailStr, "someone@example.org"),
        (uuid.UUID, str(uuid.UUID(int=dice.getrandbits(128)))),
        (ipaddress.IPv4Address, "192.0.2.7"),
        (datetime.date, "2026-02-28"),
        (datetime.datetime, "2026-02-28T09:30:00Z"),
        (datetime.timedelta, "P3D"),
        (text(max_length=30) | None, dice.choice([word, None])),
        (int | str, dice.choice([7, word])),
        (list[text(max_length=16)], others),
        (Annotated[list[int], Field(min_length=1, max_length=4)], [1, 2]),
        (set[int], [1, 2]),
        (tuple[int, str], [1, word]),
        (dict[str, int], {word: 1}),
        (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "Hündin", "name": word}),
        (Node, {"label": word, "children": [{"label": others[0], "children": []}]}),
    ]


def generate(seed, suffix=""):
    """Consecutive seeds take every field in turn. With another `suffix`, no cache has seen the model."""
    dice = random.Random(seed)
    choices = fields(dice)
    chosen = [choices[(2 * seed + at) % len(choices)] for at in range(2)] + dice.sample(choices, 1)
    named = {name + suffix: each for name, each in zip(dice.sample(NAMES, 3), chosen, strict=True)}
    model = pydantic.create_model(f"Form{seed}", **{name: (kind, ...) for name, (kind, _) in named.items()})
    return Example(model, {name: value for name, (_, value) in named.items()})
