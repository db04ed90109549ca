//! What the writer does between commits. All of it closes the file and opens it again, which only
//! the writer may do.

use std::fs::File;
use std::thread;
use std::time::{Duration, Instant};

use super::compaction::{Compaction, Schedule};
use super::database::Span;
use super::folder::DATA;
use super::{Result, Store, StoreError, damage};

/// How long writes may wait for readers to leave a file that is to be replaced.
const READERS_LEAVE: Duration = Duration::from_millis(20);
/// The pause before asking them again: a backup stays for long.
const READERS_STAY: Duration = Duration::from_secs(1);
/// The pause after a rebuild that failed, since each reads the whole file.
const REBUILD_GAP: Duration = Duration::from_secs(10);

pub(super) struct Upkeep {
    store: Store,
    schedule: Schedule,
    /// With the time of its next step.
    compaction: Option<(Compaction, Instant)>,
    /// Damage that is still to be mended, and when to try.
    fault: Option<(String, Instant)>,
}

impl Upkeep {
    pub fn new(store: Store) -> Self {
        Self { store, schedule: Schedule::default(), compaction: None, fault: None }
    }

    pub fn is_compacting(&self) -> bool {
        self.compaction.is_some()
    }

    pub fn committed(&mut self, spans: Vec<Span>) {
        if let Some((compaction, _)) = &mut self.compaction {
            compaction.note(spans);
        }
    }

    /// Does what is due, and says when to call again if nothing happens before.
    pub fn tend(&mut self) -> Option<Instant> {
        let (now, live) = (Instant::now(), self.store.0.gauge.live());
        let (extent, bloated) = self.store.database().map(|it| (it.extent(), it.is_bloated())).ok()?;
        self.schedule.observe(now, live, extent);
        let result = match (self.compaction.take(), self.schedule.due()) {
            // A backlog is filling the file again.
            (_, None) => Ok(()),
            (Some((compaction, at)), _) if at <= now => self.step(compaction),
            (None, Some(due)) if due <= now => {
                self.schedule.attempted(now);
                Compaction::new(&self.store.0.folder).and_then(|compaction| self.step(compaction))
            }
            (waiting, _) => {
                self.compaction = waiting;
                Ok(())
            }
        };
        if let Err(error) = result {
            log::warn!("Cannot give the store's free pages back to the volume yet: {error}");
            self.recover(&error);
        }
        // Pages that were read stay in the process's memory until the file is mapped afresh.
        if bloated
            && let Some(mut database) = self.store.0.database.try_write()
            && self.store.reopen(&mut database, || Ok(())).is_err()
        {
            // An empty write makes the writer recover, or say why it cannot.
            drop(self.store.flush());
        }
        self.compaction.as_ref().map(|(_, at)| *at).or(self.schedule.due())
    }

    fn step(&mut self, mut compaction: Compaction) -> Result<()> {
        if !self.store.read(|view| compaction.step(view))? {
            self.compaction = Some((compaction, Instant::now()));
            return Ok(());
        }
        let Some(mut database) = self.store.0.database.try_write_for(READERS_LEAVE) else {
            self.compaction = Some((compaction, Instant::now() + READERS_STAY));
            return Ok(());
        };
        compaction.finish()?;
        let folder = &self.store.0.folder;
        // Freeing a large file takes a while, and falls to whoever closes it last.
        let old = File::open(folder.join(DATA));
        self.store.reopen(&mut database, || folder.adopt_draft())?;
        drop(database);
        self.schedule.observe(Instant::now(), 0, 0);
        let work = self.store.0.work.clone();
        drop(thread::Builder::new().name("store-free".into()).spawn(move || {
            drop(old);
            work.survey();
        }));
        self.store.measure_afresh()
    }

    /// Says whether the cause of `error` was removed, so that another try is worthwhile.
    pub fn recover(&mut self, error: &StoreError) -> bool {
        let (store, now) = (&self.store, Instant::now());
        if let Some(fault) = error.fault() {
            self.fault.get_or_insert((fault, now));
        }
        let unusable = || store.database().ok().is_none_or(|it| it.is_fatal());
        match &self.fault {
            Some((_, at)) if now < *at => return false,
            None if !unusable() => return false,
            _ => self.compaction = None,
        }
        // This also ends a backup, which would keep the file open.
        store.0.gauge.set_failure(Some(error.to_string()));
        let fault = self.fault.take().map(|(fault, _)| fault);
        let rebuild = || fault.as_ref().map_or(Ok(()), |it| damage::rebuild(&store.0.folder, it, store.stored_rows()));
        match store.load(rebuild) {
            Ok(()) => {
                store.0.gauge.set_failure(None);
                // Whatever readers met meanwhile, they met in the file that is gone.
                store.0.work.acquit();
                true
            }
            Err(error) => {
                self.fault = fault.or(error.fault()).map(|fault| (fault, Instant::now() + REBUILD_GAP));
                store.0.gauge.set_failure(Some(error.to_string()));
                false
            }
        }
    }
}
