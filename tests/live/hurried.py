"""`moorage`, with the minutes that decide membership cut to seconds.

SIGUSR1 hangs the thread that decides, and SIGUSR2 the event loop. With HALT_ONCE=FILE it soon
reports that it is stuck, and halts for that once the file exists.
"""

import os
import signal
import threading

from aiokafka.consumer.subscription_state import SubscriptionState

from moorage.adapters import ports
from moorage.cli.main import main

real_idle_time = SubscriptionState.fetcher_idle_time.fget
SubscriptionState.fetcher_idle_time = property(lambda state: 100 * real_idle_time(state))


class LastPatience:
    outside_seconds = 60

    @property
    def still_seconds(self):
        return 6 if os.path.exists(os.environ["HALT_ONCE"]) else 600


if "HALT_ONCE" in os.environ:
    from moorage.adapters import watchdog

    watchdog.UNREADY = watchdog.Patience(3, 2)
    watchdog.UNHEALTHY = watchdog.Patience(5, 60)
    watchdog.HALT = LastPatience()

hang = threading.Event().wait
signal.signal(signal.SIGUSR1, lambda *_: ports._deciding_thread.submit(hang))
signal.signal(signal.SIGUSR2, lambda *_: hang())
main()
