"""Sends each order down one of two streams. An exception fails the order's line."""

from pystorm import Bolt, Tuple  # type: ignore[import-untyped]


class Route(Bolt):  # type: ignore[misc]
    exit_on_exception = False

    def process(self, tup: Tuple) -> None:
        order, limit = tup.values, self.storm_conf["review.above"]
        if order.amount <= 0:
            raise ValueError("an amount must be above zero")
        if order.amount > limit:
            self.emit([order.id, f"the amount is above {limit}"], stream="review")
        else:
            self.emit([order.id, order.amount], stream="accepted")


if __name__ == "__main__":
    Route().run()
