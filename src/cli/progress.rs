//! A progress bar on standard error, which shows only on a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::store::Progress;

/// The bar is cleared when the callback is dropped.
pub fn bar(doing: &'static str) -> impl FnMut(Progress) {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    let bar = bar.with_message(doing).with_finish(ProgressFinish::AndClear);
    move |Progress { done, total }| {
        bar.set_length(total.max(done));
        bar.set_position(done);
    }
}
