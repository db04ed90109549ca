//! `?limit=` and `?cursor=`.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Code;
use super::body::Json;
use super::route::Result;
use crate::runtime::{Page, Paging};

const USUAL: usize = 100;
pub const LARGEST_PAGE: usize = 10_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageQuery {
    /// The most items in the page. By default, 100.
    #[schemars(range(min = 1, max = LARGEST_PAGE))]
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

impl PageQuery {
    pub fn limit(&self) -> Result<usize> {
        match self.limit.unwrap_or(USUAL) {
            limit @ 1..=LARGEST_PAGE => Ok(limit),
            _ => Err(Code::BadQuery.because(format!("limit: give 1 to {LARGEST_PAGE}, and follow next for the rest"))),
        }
    }

    pub fn cursor<K: FromStr>(&self) -> Result<Option<K>> {
        let cursor = self.cursor.as_deref().map(str::parse).transpose();
        cursor.map_err(|_| Code::BadCursor.because("this is no cursor of this list: give the next of the page before"))
    }

    /// For a list that the store pages.
    pub fn paging(&self) -> Result<Paging> {
        Ok(Paging { from: self.cursor()?.unwrap_or(0), limit: self.limit()? })
    }

    /// A page of a list in its own order.
    pub fn page<T>(&self, items: impl IntoIterator<Item = T>) -> Result<Json<Page<T>>> {
        self.page_by_key((0_u64..).zip(items))
    }

    /// A page of a list in the order of its keys. Items that come or go between pages move no others.
    pub fn page_by_key<K, T>(&self, items: impl Iterator<Item = (K, T)>) -> Result<Json<Page<T>>>
    where
        K: Ord + FromStr + ToString,
    {
        let (from, mut all): (Option<K>, Vec<_>) = (self.cursor()?, items.collect());
        all.sort_by(|a, b| a.0.cmp(&b.0));
        let total = all.len() as u64;
        let mut rest = all.into_iter().skip_while(|(key, _)| Some(key) < from.as_ref());
        let items = rest.by_ref().take(self.limit()?).map(|(_, item)| item).collect();
        Ok(Json(Page { items, total, next: rest.next().map(|(key, _)| key.to_string()) }))
    }
}
