"""The node types, plans made of them, and their validation. Pure data."""

from topoloom.nodes.base import Frozen, as_json, as_text
from topoloom.nodes.conditions import Condition
from topoloom.nodes.handles import Step
from topoloom.nodes.plan import Plan
from topoloom.nodes.steps import (
    ActiveNode,
    Either,
    Node,
    Pick,
    Repeat,
    SelfCall,
    Subtask,
    Terminator,
    Verifier,
    WorkerCall,
    WorkNode,
)
from topoloom.nodes.template import literal

__all__ = [
    "ActiveNode",
    "Condition",
    "Either",
    "Frozen",
    "Node",
    "Pick",
    "Plan",
    "Repeat",
    "SelfCall",
    "Step",
    "Subtask",
    "Terminator",
    "Verifier",
    "WorkNode",
    "WorkerCall",
    "as_json",
    "as_text",
    "literal",
]
