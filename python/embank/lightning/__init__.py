"""Tables under Lightning, as `lightning` or as `pytorch_lightning`.

def configure_optimizers(self):
    return embank.torch.Optimizer(self, dense=torch.optim.AdamW(self.parameters()))

Trainer(callbacks=[embank.lightning.Callback()]).fit(model)
"""

from embank.lightning._callback import Callback
from embank.lightning._files import restore_rows

__all__ = ["Callback", "restore_rows"]

for _name in __all__:
    globals()[_name].__module__ = __name__
