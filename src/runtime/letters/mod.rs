//! Dead letters after they are made: reading, restoring, deleting, importing and expiring them.
//!
//! A letter and the queue record that it becomes change places in one transaction. An expired
//! letter leaves the store only after its line in the archive is synced.

mod actor;
mod archive;
mod line;
pub mod nameless;

use std::ops::ControlFlow;

use schemars::JsonSchema;
use serde::Serialize;

pub use actor::DeadLetters;
pub use line::LetterLine;

use super::deployment::DeployedModule;
use super::messages::Content;
use super::{Page, Paging, Runtime, RuntimeError};
use crate::message::{Data, FlowId, ModuleId, ModuleKey, Timestamp};
use crate::store::{self, DeadLetter, LetterId, View};
use actor::{Import, Settle, Then};

/// Which of a flow's dead letters. With neither field, all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub module: Option<ModuleKey>,
    pub ids: Option<Vec<LetterId>>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct LetterView {
    pub id: LetterId,
    pub module: ModuleKey,
    pub reason: String,
    pub attempts: u32,
    /// When it became a dead letter.
    pub time: Timestamp,
    #[serde(flatten)]
    pub content: Content,
}

impl LetterView {
    fn new(module: &ModuleId, id: LetterId, letter: DeadLetter) -> Self {
        let DeadLetter { message, reason, attempts, time } = letter;
        Self { id, module: module.key.clone(), reason, attempts, time, content: (&message).into() }
    }
}

/// The letters of several modules as one list, oldest first.
fn page<T>(
    view: &View,
    modules: &[DeployedModule],
    paging: Paging,
    show: fn(&ModuleId, LetterId, DeadLetter) -> T,
) -> store::Result<Page<T>> {
    let mut found = Vec::new();
    for module in modules {
        // One more than a page from each, so that the merged page knows whether another follows.
        let (mut items, mut bytes) = (0, 0);
        view.letters(module.queue(), paging.from, |id, letter| {
            let full = paging.is_full(items, bytes);
            (items, bytes) = (items + 1, bytes + letter.message.size());
            found.push((id, module, letter));
            if full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
    }
    found.sort_unstable_by_key(|(id, ..)| *id);
    let total = modules.iter().map(|module| module.queue().state().letters).sum();
    let (mut page, mut bytes) = (Page { items: Vec::new(), total, next: None }, 0);
    for (id, module, letter) in found {
        if paging.is_full(page.items.len(), bytes) {
            page.next = Some(id.to_string());
            break;
        }
        bytes += letter.message.size();
        page.items.push(show(module.id(), id, letter));
    }
    Ok(page)
}

fn find<'a>(
    view: &View,
    modules: &'a [DeployedModule],
    id: LetterId,
) -> store::Result<Option<(&'a DeployedModule, DeadLetter)>> {
    let mut found = modules.iter().map(|module| Ok(view.letter(module.queue(), id)?.map(|letter| (module, letter))));
    found.find_map(Result::transpose).transpose()
}

impl Runtime {
    pub async fn dead_letters(
        &self,
        flow: &FlowId,
        module: Option<&ModuleKey>,
        paging: Paging,
    ) -> Result<Page<LetterView>, RuntimeError> {
        let modules = self.modules_of(flow, module)?;
        Ok(self.parts.store.fetch(move |view| page(view, &modules, paging, LetterView::new)).await?)
    }

    /// The same letters in the form that the archive has and [`Self::import_dead_letters`] takes.
    pub async fn export_dead_letters(
        &self,
        flow: &FlowId,
        module: Option<&ModuleKey>,
        paging: Paging,
    ) -> Result<Page<LetterLine>, RuntimeError> {
        let modules = self.modules_of(flow, module)?;
        Ok(self.parts.store.fetch(move |view| page(view, &modules, paging, LetterLine::new)).await?)
    }

    pub async fn dead_letter(&self, flow: &FlowId, id: LetterId) -> Result<LetterView, RuntimeError> {
        let modules = self.modules_of(flow, None)?;
        let found = self.parts.store.fetch(move |view| {
            Ok(find(view, &modules, id)?.map(|(module, letter)| LetterView::new(module.id(), id, letter)))
        });
        found.await?.ok_or(RuntimeError::NoSuchLetter(id))
    }

    /// Puts letters at the end of their modules' queues, and counts them. `edit` replaces the payload of one.
    pub async fn restore_dead_letters(
        &self,
        flow: &FlowId,
        selection: Selection,
        edit: Option<Data>,
    ) -> Result<u64, RuntimeError> {
        if edit.is_some() && selection.ids.as_ref().is_none_or(|ids| ids.len() != 1) {
            return Err(RuntimeError::EditOfMany);
        }
        self.settle(flow, selection, Then::Restore(edit)).await
    }

    pub async fn delete_dead_letters(&self, flow: &FlowId, selection: Selection) -> Result<u64, RuntimeError> {
        self.settle(flow, selection, Then::Delete).await
    }

    /// Makes these lines dead letters of `flow` again, all or none, each with a whole lifetime.
    /// They go to the modules that they name, or all to `module`.
    pub async fn import_dead_letters(
        &self,
        flow: &FlowId,
        module: Option<&ModuleKey>,
        lines: Vec<LetterLine>,
    ) -> Result<u64, RuntimeError> {
        let letter = |line: LetterLine| {
            let module =
                self.deployed_module(&ModuleId { flow: flow.clone(), key: module.unwrap_or(&line.module).clone() })?;
            Ok((module.queue().clone(), line.into_letter()?))
        };
        self.letters.send(Import(lines.into_iter().map(letter).collect::<Result<_, RuntimeError>>()?)).await?
    }

    async fn settle(&self, flow: &FlowId, selection: Selection, then: Then) -> Result<u64, RuntimeError> {
        let modules = self.modules_of(flow, selection.module.as_ref())?;
        self.letters.send(Settle { modules, ids: selection.ids, then }).await?
    }

    fn modules_of(&self, flow: &FlowId, key: Option<&ModuleKey>) -> Result<Vec<DeployedModule>, RuntimeError> {
        match key {
            Some(key) => Ok(vec![self.deployed_module(&ModuleId { flow: flow.clone(), key: key.clone() })?]),
            None => Ok(self.deployment(flow)?.modules().collect()),
        }
    }
}
