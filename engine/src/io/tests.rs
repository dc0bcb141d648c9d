//! Seeded views and calls on real files, against a file in memory that is changed byte by byte.

use std::path::Path;

use fastrand::Rng;
use weft_datatype::{Basic, Datatype, Recipe};

use super::Company::{Alone, Together};
use super::Direction::{Read, Write};
use super::{Company, Data, Direction, File, Mode, Position, Representation, Whence};
use crate::info::Info;
use crate::sim::{self, Weather};
use crate::{Class, Comm};

const RANKS: usize = 4;

fn on_ranks(seed: u64, program: impl Fn(&Comm, &Path) + Sync) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("data");
    sim::run(&[0, 0, 2, 2], seed, Weather::random(seed), |engine| {
        program(&Comm::world(&engine).unwrap(), &path)
    });
}

fn byte() -> &'static Datatype {
    Datatype::basic(Basic::Byte)
}

fn open(comm: &Comm, path: &Path, info: &Info) -> File {
    File::open(comm, path, Mode::READ_WRITE | Mode::CREATE, info).unwrap()
}

fn set_view(file: &File, displacement: usize, filetype: &Datatype) {
    filetype.commit();
    file.set_view(Some(displacement as u64), byte(), filetype, Representation::native(), &Info::default())
        .unwrap();
}

/// A datatype, with the place of each of its bytes and its extent, worked out apart from it.
struct Shape {
    datatype: Datatype,
    places: Vec<usize>,
    extent: usize,
}

impl Shape {
    fn random(rng: &mut Rng, depth: u32) -> Self {
        if depth == 0 {
            let longest = [1, 8, 40][rng.usize(..3)];
            let len = rng.usize(1..=longest);
            return Self {
                datatype: byte().repeated(len).unwrap(),
                places: Vec::from_iter(0..len),
                extent: len,
            };
        }
        let (mut places, mut extent, mut fields) = (Vec::new(), 0, Vec::new());
        let mut append = |item: &Shape, gap: usize| {
            let at = extent + gap;
            places.extend(item.places.iter().map(|place| at + place));
            extent = at + item.extent;
            at as isize
        };
        let item = Self::random(rng, depth - 1);
        let recipe = match rng.u8(..3) {
            0 => {
                let (count, gap) = (rng.usize(1..if depth == 1 { 600 } else { 5 }), rng.usize(..9));
                (0..count).for_each(|index| _ = append(&item, if index == 0 { 0 } else { gap }));
                Recipe::Hvector { count, length: 1, stride: (item.extent + gap) as isize, old: item.datatype }
            }
            1 => {
                let displacements = (0..rng.usize(1..9)).map(|_| append(&item, rng.usize(..20))).collect();
                Recipe::HindexedBlock { length: 1, displacements, old: item.datatype }
            }
            _ => {
                for field in [item, Self::random(rng, 0), Self::random(rng, depth - 1)] {
                    fields.push((append(&field, rng.usize(..5)), field.datatype));
                }
                let (displacements, types) = fields.into_iter().unzip();
                Recipe::Struct { lengths: vec![1; 3], displacements, types }
            }
        };
        extent += rng.usize(..3);
        Self { datatype: Datatype::new(recipe).unwrap().resized(0, extent as isize).unwrap(), places, extent }
    }

    fn place(&self, byte: usize) -> usize {
        byte / self.places.len() * self.extent + self.places[byte % self.places.len()]
    }
}

/// One rank's part in a step.
struct Part {
    displacement: usize,
    view: Shape,
    offset: usize,
    memory: Shape,
    count: usize,
}

impl Part {
    fn random(rng: &mut Rng) -> Self {
        let (view_depth, memory_depth) = (rng.u32(..3), rng.u32(..2));
        let (view, memory) = (Shape::random(rng, view_depth), Shape::random(rng, memory_depth));
        memory.datatype.commit();
        let count = if rng.u8(..8) == 0 { 0 } else { rng.usize(..6000).div_ceil(memory.places.len()) };
        Self { displacement: rng.usize(..300), view, offset: rng.usize(..500), memory, count }
    }

    /// Where each byte is in the file and in memory.
    fn bytes(&self) -> impl Iterator<Item = (usize, usize)> {
        let place = |byte| (self.displacement + self.view.place(self.offset + byte), self.memory.place(byte));
        (0..self.count * self.memory.places.len()).map(place)
    }

    fn run(
        &self,
        file: &File,
        direction: Direction,
        company: Company,
        blocks: bool,
        memory: &mut [u8],
    ) -> usize {
        // SAFETY: the memory is borrowed until the access is over.
        let data = unsafe { Data::new(memory.as_mut_ptr(), self.count, &self.memory.datatype) }.unwrap();
        let position = Position::At(self.offset as u64);
        match blocks {
            true => file.transfer(direction, position, company, &data).unwrap(),
            false => {
                file.comm()
                    .engine()
                    .wait(file.start(direction, position, company, &data).unwrap())
                    .ok()
                    .unwrap()
                    .bytes
            }
        }
    }
}

fn random_hints(rng: &mut Rng) -> Info {
    let mut info = Info::default();
    info.set("cb_buffer_size", [100, 1024, 5000, 1 << 16][rng.usize(..4)].to_string());
    info.set("cb_nodes", rng.usize(1..=RANKS).to_string());
    for key in ["romio_cb_read", "romio_cb_write", "romio_ds_read", "romio_ds_write"] {
        info.set(key, ["automatic", "enable", "enable", "disable"][rng.usize(..4)]);
    }
    info
}

#[test]
fn random_views_match_the_model() {
    let seeds = if std::env::var_os("WEFT_TEST_FULL").is_some() { 300 } else { 25 };
    for seed in 0..seeds {
        on_ranks(seed, |world, path| {
            let (file, mut rng, mut model) =
                (open(world, path, &Info::default()), Rng::with_seed(seed), Vec::new());
            for step in 0..10 {
                let parts = [(); RANKS].map(|()| Part::random(&mut rng));
                let (mine, company) = (&parts[world.rank()], if rng.u8(..3) == 0 { Alone } else { Together });
                set_view(&file, mine.displacement, &mine.view.datatype);
                file.set_info(&random_hints(&mut rng)).unwrap();
                file.set_atomic(rng.u8(..8) == 0).unwrap();
                let (mut memory, blocks) = (vec![0xee; mine.count * mine.memory.extent], rng.u8(..4) > 0);
                let context = format!("seed {seed}, step {step}, rank {}", world.rank());
                if step % 2 == 0 {
                    // Ranks that write the same place write the same value, so their order does not matter.
                    let value = |place: usize| (place * 7 + place / 251 + step * 31) as u8 | 1;
                    mine.bytes().for_each(|(place, at)| memory[at] = value(place));
                    for (place, _) in parts.iter().flat_map(Part::bytes) {
                        model.resize(model.len().max(place + 1), 0);
                        model[place] = value(place);
                    }
                    assert_eq!(
                        mine.run(&file, Write, company, blocks, &mut memory),
                        mine.bytes().count(),
                        "{context}"
                    );
                    world.barrier().unwrap();
                    assert!(std::fs::read(path).unwrap() == model, "{context}");
                } else {
                    model.truncate(model.len() - rng.usize(..=model.len() / 2));
                    file.set_size(model.len() as u64).unwrap();
                    let (found, mut expected) =
                        (|| mine.bytes().take_while(|(place, _)| *place < model.len()), memory.clone());
                    found().for_each(|(place, at)| expected[at] = model[place]);
                    assert_eq!(
                        mine.run(&file, Read, company, blocks, &mut memory),
                        found().count(),
                        "{context}"
                    );
                    assert!(memory == expected, "{context}");
                    file.seek(0, Whence::End).unwrap();
                    let end = (0..).find(|&byte| mine.displacement + mine.view.place(byte) >= model.len());
                    assert_eq!(file.position().ok(), end.map(|end| end as u64), "{context}");
                }
            }
            file.close().unwrap();
        });
    }
}

#[test]
fn a_view_may_repeat_bytes_for_reading() {
    on_ranks(1, |world, path| {
        let overlapping = byte().indexed(&[3, 3], &[0, 1]).unwrap();
        overlapping.commit();
        let file = open(world, path, &Info::default());
        file.write(Position::At(0), Together, b"abcdefgh").unwrap();
        let refused =
            file.set_view(Some(0), byte(), &overlapping, Representation::native(), &Info::default());
        assert_eq!(refused.unwrap_err().class(), Class::Io);
        file.close().unwrap();
        let file = File::open(world, path, Mode::READ_ONLY, &Info::default()).unwrap();
        set_view(&file, 0, &overlapping);
        let mut text = [b'.'; 14];
        assert_eq!(file.read(Position::Own, Together, &mut text), Ok(12));
        assert_eq!(&text, b"abcbcdefgfgh..");
        file.close().unwrap();
    });
}

#[test]
fn a_rank_whose_call_is_wrong_does_not_hold_up_the_others() {
    on_ranks(2, |world, path| {
        let file = open(world, path, &Info::default());
        set_view(&file, world.rank(), &byte().resized(0, RANKS as isize).unwrap());
        let offset = if world.rank() == 1 { 1 << 61 } else { 0 };
        let outcome = file.write(Position::At(offset), Together, &[b'a' + world.rank() as u8; 2]);
        assert_eq!(outcome.err().map(|error| error.class()), (world.rank() == 1).then_some(Class::Arg));
        file.close().unwrap();
        assert_eq!(std::fs::read(path).unwrap(), b"a\0cda\0cd");
    });
}
