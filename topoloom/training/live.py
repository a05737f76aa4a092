"""Training Puppeteer on live workers. The code is in `topoloom.policies.puppeteer.live`."""

from topoloom.policies.puppeteer.live import train_live

__all__ = ["train_live"]
