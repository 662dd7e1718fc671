"""The same shapes of team, as users of stock DSPy and of LangGraph write them."""

import operator
from typing import Annotated, TypedDict

import dspy

from tests.benchmarks.speed.model import NAME

QA = "question -> answer"


def stock_lm(url, **settings):
    return dspy.LM(NAME, "chat", api_base=url, api_key="none", **{"cache": False} | settings)


class Stock(dspy.Module):
    """`depth` rounds of `width` predictors."""

    def __init__(self, url, width=1, depth=1):
        super().__init__()
        self.width, self.depth, self.predict = width, depth, dspy.Predict(QA)
        self.set_lm(stock_lm(url))

    def forward(self, question):
        for _ in range(self.depth):
            if self.width == 1:
                result = self.predict(question=question)
            else:
                parallel = dspy.Parallel(num_threads=self.width, disable_progress_bar=True)
                result, *_ = parallel([(self.predict, {"question": question})] * self.width)
        return result


class State(TypedDict):
    question: str
    answers: Annotated[list, operator.add]


def graph(url, width=1, depth=1):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, StateGraph

    chat, builder, before = ChatOpenAI(model="gpt-4o-mini", base_url=url, api_key="none"), StateGraph(State), START

    def node(state):
        return {"answers": [chat.invoke([("system", "Answer."), ("user", state["question"])]).content]}

    for level in range(depth):
        for name in (names := [f"agent {level} {place}" for place in range(width)]):
            builder.add_node(name, node).add_edge(before, name)
        before = names
    compiled = builder.compile()
    return lambda question: compiled.invoke({"question": question}, {"max_concurrency": width})
