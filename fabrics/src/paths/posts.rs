//! Streams, reads and writes under way. Fabrics know them by their place here.

use slab::Slab;

use crate::{Rank, Token};

struct Post {
    peer: Rank,
    token: Token,
    is_stream: bool,
    /// A stream's memory is held by its fabric and by the journal.
    holders: u8,
}

#[derive(Default)]
pub struct Posts {
    table: Slab<Post>,
    /// The tokens to give back, and whether each has succeeded.
    pub ended: Vec<(Token, bool)>,
}

impl Posts {
    pub fn next(&self) -> Token {
        self.table.vacant_key() as Token
    }

    pub fn add_stream(&mut self, peer: Rank, token: Token, in_fabric: bool) -> usize {
        self.table.insert(Post { peer, token, is_stream: true, holders: 1 + u8::from(in_fabric) })
    }

    pub fn add_transfer(&mut self, peer: Rank, token: Token) {
        self.table.insert(Post { peer, token, is_stream: false, holders: 1 });
    }

    /// Notes that the fabric is done with a post, and returns its peer. A stream cannot fail, since the
    /// journal has it.
    pub fn finish(&mut self, key: usize, succeeded: bool) -> Rank {
        let Post { peer, is_stream, .. } = self.table[key];
        self.let_go(key, succeeded || is_stream);
        peer
    }

    /// Notes that the journal is done with a stream.
    pub fn release(&mut self, key: usize) {
        self.let_go(key, true);
    }

    fn let_go(&mut self, key: usize, succeeded: bool) {
        self.table[key].holders -= 1;
        if self.table[key].holders == 0 {
            self.ended.push((self.table.remove(key).token, succeeded));
        }
    }
}
