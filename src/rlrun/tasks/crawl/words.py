"""Bag-of-words features of pages."""

import functools
import math
import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from rlrun.tasks.crawl.graph import LinkGraph, stable_hash


def words_of(title: str) -> list[str]:
    return re.findall(r"[^\W_]+", title.casefold()) or [title]


@functools.lru_cache(maxsize=4)
def word_features(graph: LinkGraph, width: int) -> NDArray[np.float32]:
    """[page, width]: the words of each page's title and of its links' titles, by tf-idf.

    Rows have length 1, so the dot product of two is their cosine similarity. A word's hash gives it a column and a
    sign; with signs, words that share a column cancel on average instead of making all pages look alike.
    """
    title_words = [words_of(title) for title in graph.titles]
    bags = [
        Counter(word for mentioned in (page, *graph.links_of(page)) for word in title_words[mentioned])
        for page in range(len(graph))
    ]
    column_of, weight_of = {}, {}
    for word, pages_with_word in Counter(word for bag in bags for word in bag).items():
        code, is_negative = divmod(stable_hash(word), 2)
        column_of[word] = code % width
        weight_of[word] = (-1) ** is_negative * math.log(1 + len(graph) / pages_with_word)

    features = np.zeros((len(graph), width), np.float32)
    for row, bag in zip(features, bags, strict=True):
        weights = [count * weight_of[word] for word, count in bag.items()]
        row[:] = np.bincount([column_of[word] for word in bag], weights, minlength=width)
    features /= np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-6)
    features.flags.writeable = False
    return features
