"""`moorage`, with the minutes that decide membership cut to seconds.

SIGUSR1 hangs the thread that decides, and SIGUSR2 the event loop.
"""

import os
import signal
import threading

from aiokafka.consumer.subscription_state import SubscriptionState

from moorage.adapters import ports
from moorage.cli.main import main

real_idle_time = SubscriptionState.fetcher_idle_time.fget
SubscriptionState.fetcher_idle_time = property(lambda state: 100 * real_idle_time(state))

if os.environ.get("IMPATIENT"):
    from moorage.adapters import watchdog

    watchdog.UNREADY = watchdog.Patience(3, 2)
    watchdog.UNHEALTHY = watchdog.Patience(5, 60)
    watchdog.HALT = watchdog.Patience(9, 60)

hang = threading.Event().wait
signal.signal(signal.SIGUSR1, lambda *_: ports._deciding_thread.submit(hang))
signal.signal(signal.SIGUSR2, lambda *_: hang())
main()
