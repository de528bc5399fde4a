"""Runs a user's message function, and fuses its ops so that no edges x features tensor is built.

The function gets x_i and x_j as *deferred tensors*, which have a shape but no values yet. Each one
stands for a *form*: a symbolic expression over node tensors, such as source[j] + target[i]. A
*scope* intercepts every torch call in the function. If a *rule* matches the call, the result is
another deferred tensor, with a new form. If none does, the arguments are *built* (computed as real
[E, ...] tensors) and torch runs the call. At the end, the form of the messages is reduced to the
target nodes with fused ops such as `aggregate`.

    op.py                               `aggregate_messages`, the public function
    scope.py, intercepted.py            Interception of torch calls
    deferred.py                         Deferred tensors and their gradients
    forms.py, nonlinear.py              The forms
    calls.py                            Which rules apply to which torch function
    rules.py dense.py norm.py views.py  The rules
    shortcuts.py                        Faster versions of some torch calls on ordinary tensors
    edges.py                            The graph that the messages are sent on
"""

from .edges import SOURCE, TARGET, Edges, Log
from .op import aggregate_messages
from .scope import Scope, current_scope

__all__ = ["SOURCE", "TARGET", "Edges", "Log", "Scope", "aggregate_messages", "current_scope"]
