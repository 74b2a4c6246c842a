//! Totals the cents for each address, from lines of `address,url,date,cents,country`.
//! With `--csv` it goes by the columns `ip` and `cents`.

use mr_job::{Combine, Context, Emit, Job, Line, Result, Row, Task};

struct Revenue;

impl Job for Revenue {
    type Key = str;
    type Value = u64;
    const COMBINE: Combine = Combine::Sum;

    fn new(_: &Task) -> Result<Self> {
        Ok(Self)
    }

    fn map(&self, line: Line, emit: &mut Emit<Self>, _: &Task) -> Result<()> {
        let mut fields = line.fields(b',');
        let address = fields.next().unwrap_or_default();
        let cents = fields.nth(2).context("the line has no fourth field")?;
        emit.pair(address, cents.parse::<u64>()?);
        Ok(())
    }

    fn map_row(&self, row: Row, emit: &mut Emit<Self>, _: &Task) -> Result<()> {
        emit.pair(row.get("ip")?, row.get("cents")?.parse::<u64>()?);
        Ok(())
    }
}

fn main() {
    mr_job::run::<Revenue>()
}
