"""An admin client whose changes are in force when they return.

In KRaft the controller answers a change, and each broker applies it a moment later.
"""

import asyncio
import random
from functools import wraps

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.stack.process import PATIENCE_SECONDS

MARK = "max.connections"
"""Any large value of it changes nothing."""


def _in_force(change):
    @wraps(change)
    async def change_and_wait(admin, *arguments, **options):
        answer = await change(admin, *arguments, **options)
        await admin.catch_up()
        return answer

    return change_and_wait


class Admin(AIOKafkaAdminClient):
    create_topics = _in_force(AIOKafkaAdminClient.create_topics)
    delete_topics = _in_force(AIOKafkaAdminClient.delete_topics)
    create_partitions = _in_force(AIOKafkaAdminClient.create_partitions)
    alter_configs = _in_force(AIOKafkaAdminClient.alter_configs)

    async def catch_up(self) -> None:
        """Wait until every broker has applied all that was changed so far, ACLs included.

        A broker applies changes in order, in batches. One mark could share a batch with the
        change and show before it, but a second cannot.
        """
        async with asyncio.timeout(PATIENCE_SECONDS):
            for broker in (await self.describe_cluster())["brokers"]:
                for _ in range(2):
                    await self._mark(broker["node_id"])

    async def _mark(self, broker: int) -> None:
        value = str(random.randrange(2**30, 2**31))
        mark = [ConfigResource(ConfigResourceType.BROKER, str(broker), {MARK: value})]
        *_, answer = await super().alter_configs(mark)
        assert not answer.resources[0][0], answer
        while True:
            (answer,) = await self.describe_configs(mark)
            if answer.to_object()["resources"][0]["config_entries"][0]["config_value"] == value:
                return
            await asyncio.sleep(0.01)
