use serde::Serialize;
use serde::de::DeserializeOwned;
use squall_topology::Record;

/// Folds tuples into a value. `merge` must give what adding the other's tuples would have.
pub trait Aggregator<T: Record>: Send + Sync + 'static {
    type Value: Default + Clone + Send + Serialize + DeserializeOwned + 'static;

    fn add(&self, value: &mut Self::Value, item: &T::At<'_>);

    fn merge(&self, value: &mut Self::Value, other: &Self::Value);
}

pub fn count<T: Record>() -> impl Aggregator<T, Value = u64> {
    fold::<T, u64>(|count, _| *count += 1, |count, other| *count += other)
}

/// An aggregator whose value starts as the default.
pub fn fold<T, V>(
    add: impl Fn(&mut V, &T::At<'_>) + Send + Sync + 'static,
    merge: impl Fn(&mut V, &V) + Send + Sync + 'static,
) -> impl Aggregator<T, Value = V>
where
    T: Record,
    V: Default + Clone + Send + Serialize + DeserializeOwned + 'static,
{
    Fold(add, merge, std::marker::PhantomData)
}

struct Fold<V, Add, Merge>(Add, Merge, std::marker::PhantomData<fn() -> V>);

impl<T, V, Add, Merge> Aggregator<T> for Fold<V, Add, Merge>
where
    T: Record,
    V: Default + Clone + Send + Serialize + DeserializeOwned + 'static,
    Add: Fn(&mut V, &T::At<'_>) + Send + Sync + 'static,
    Merge: Fn(&mut V, &V) + Send + Sync + 'static,
{
    type Value = V;

    #[inline(always)]
    fn add(&self, value: &mut V, item: &T::At<'_>) {
        self.0(value, item);
    }

    fn merge(&self, value: &mut V, other: &V) {
        self.1(value, other);
    }
}
