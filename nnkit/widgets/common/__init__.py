"""What the widgets share: their base class, their requests, and what a notebook keeps of them.

A widget is a subclass of `assets.Widget` whose script ends in `export default hosted(render)`.
static/host.js then calls `render({model, el, kernel})`, keeps the keys that are typed in `el` from
the notebook, and shows the notices below above the view.

**Requests.** `kernel.ask(request)` is a promise of the reply of the function that was given to
`answer_requests`. A request is sent at once, and the kernel answers in order, so a view never has
to drop a click. It must then name things by what stays true, not by their place in a list that an
earlier request may change. While the kernel is busy with something else, a notice says so. Once
it has restarted or stopped, a notice says what to do, `kernel.isGone` is true, and every request,
waiting or new, gets a `refusal`.

**The stand-in.** By default JupyterLab saves no widget state. A widget is therefore displayed as
two outputs: the view, and the HTML of `_repr_mimebundle_`, which shows wherever the view does not.

**Kept state.** A widget calls `self._keep(state, summary)` once it is made, and after each change
to what can be clicked. `state` is small JSON data, and `summary` is a phrase such as "3 steps".
The view then has the stand-in drawn again, and writes the state to the cell's metadata, which
unlike its outputs outlasts the next run of the cell. A later widget in that cell, of the same class
and `_subject`, offers to restore it, and the button calls `self._restore(state)`. That state comes
from a file that anyone may have written: never evaluate it, and raise InputError if it does not
fit, which leaves the offer. Only JupyterLab and Notebook 7 let a view reach the cell's metadata,
so the stand-in must show enough to redo the work by hand.
"""
