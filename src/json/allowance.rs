//! The memory that the arrays of one body may take.

use bytes::Bytes;

use crate::codec::{Direction, Stored};
use crate::tensor::Array;
use crate::transport::{Lease, Limit, Result, own_arrays};

pub struct Allowance<'a> {
    limit: Limit,
    lease: &'a mut Lease,
    spent: usize,
}

impl<'a> Allowance<'a> {
    pub fn new(limit: Limit, lease: &'a mut Lease) -> Self {
        Self { limit, lease, spent: 0 }
    }

    /// Pays for elements before they are read.
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.count(bytes)?;
        self.hold(bytes)
    }

    pub(super) fn spent(&self) -> usize {
        self.spent
    }

    /// Pays for working memory, which is not part of the decoded size.
    pub fn hold(&mut self, bytes: usize) -> Result<()> {
        self.lease.grow(bytes)
    }

    /// Pays for a binary tensor that lies in `body`, and makes its array.
    pub fn own(&mut self, name: &str, stored: Stored, body: &Bytes) -> Result<Array> {
        self.count(stored.decoded_size())?;
        Ok(own_arrays(&[(name, stored)], body, Direction::Request, self.limit, self.lease)?.remove(0).1)
    }

    fn count(&mut self, bytes: usize) -> Result<()> {
        self.spent = self.spent.saturating_add(bytes);
        self.limit.check("the decoded body", self.spent)
    }
}
