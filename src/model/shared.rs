//! A large table of the site. A copy of it costs nothing, and what is worked out from
//! it is worked out once, so a loop over nodes need not read it again for each.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::{
    any::Any,
    fmt,
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex, PoisonError},
};

/// Its clones share one value until one of them is changed.
#[derive(Clone, Default)]
pub struct Shared<T> {
    value: Arc<T>,
    /// At most one of each type.
    derived: Arc<Mutex<Vec<Arc<dyn Any + Send + Sync>>>>,
}

impl<T> Shared<T> {
    /// The `D` that was made of this value before, or else the one that `make` gives.
    pub fn derived<D: Any + Send + Sync>(&self, make: impl FnOnce(&T) -> D) -> Arc<D> {
        let all = || self.derived.lock().unwrap_or_else(PoisonError::into_inner);
        let known = all().iter().find_map(|it| it.clone().downcast::<D>().ok());
        known.unwrap_or_else(|| {
            let made = Arc::new(make(&self.value));
            all().push(made.clone());
            made
        })
    }
}

impl<T: Default + PartialEq> Shared<T> {
    pub(crate) fn is_default(&self) -> bool {
        *self.value == T::default()
    }
}

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self {
            value: Arc::new(value),
            derived: Arc::default(),
        }
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.derived = Arc::default();
        Arc::make_mut(&mut self.value)
    }
}

impl<'a, K, V> IntoIterator for &'a Shared<std::collections::BTreeMap<K, V>> {
    type Item = (&'a K, &'a V);
    type IntoIter = std::collections::btree_map::Iter<'a, K, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.value.iter()
    }
}

impl<T: PartialEq> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.value, &other.value) || self.value == other.value
    }
}

impl<T: Eq> Eq for Shared<T> {}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.value, f)
    }
}

impl<T: Serialize> Serialize for Shared<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        T::serialize(&self.value, serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Shared<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_derived_lasts_until_its_own_copy_changes() {
        let first = Shared::from(vec![1, 2]);
        let mut second = first.clone();
        assert_eq!(*first.derived(Vec::len), 2);
        assert_eq!(*second.derived(|_| 0_usize), 2);
        second.push(3);
        assert_eq!(*second.derived(Vec::len), 3);
        assert_eq!((*first.derived(|_| 0_usize), first.len()), (2, 2));
    }
}
