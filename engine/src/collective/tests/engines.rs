//! Whole calls on real engines, over a network that delays and refuses. The ranks believe that they share
//! nodes but can map no memory, so they must also agree to do without boards.

use crate::sim::{self, Weather};
use crate::{Class, Comm, Likeness, Predefined};

fn on_seven_ranks(program: impl Fn(Comm) + Sync) {
    let nodes = [0, 0, 2, 0, 2, 5, 0];
    sim::run(&nodes, 7, Weather::random(7), |engine| program(Comm::world(&engine).unwrap()));
}

#[test]
fn slices_go_through_the_common_collectives() {
    on_seven_ranks(|world| {
        let me = world.rank() as i32;
        world.barrier().unwrap();
        let mut data = [me; 3000];
        world.broadcast(&mut data, 4).unwrap();
        assert_eq!(data, [4; 3000]);

        let (mut all, mut one) = ([-1; 7], [-1]);
        world.gather(&[me * me], &mut all, 3).unwrap();
        world.scatter(&all, &mut one, 3).unwrap();
        assert_eq!(one, [me * me]);
        world.allgather(&[me], &mut all).unwrap();
        assert_eq!(all, [0, 1, 2, 3, 4, 5, 6]);
        world.alltoall(&all.map(|to| 10 * me + to), &mut all).unwrap();
        assert_eq!(all, std::array::from_fn(|from| 10 * from as i32 + me));

        world.reduce(&[me], &mut one, Predefined::Max, 2).unwrap();
        assert_eq!(one, [if me == 2 { 6 } else { me * me }]);
        let (mut total, mut prefix) = ([f64::from(me)], [me]);
        world.allreduce(&mut total, Predefined::Sum).unwrap();
        world.scan(&mut prefix, Predefined::Sum).unwrap();
        assert_eq!((total, prefix), ([21.0], [me * (me + 1) / 2]));

        assert_eq!(world.broadcast(&mut one, 7).unwrap_err().class(), Class::Root);
        assert_eq!(world.allgather(&[me], &mut one).unwrap_err().class(), Class::Count);
        assert_eq!(world.allreduce(&mut total, Predefined::Bxor).unwrap_err().class(), Class::Op);
    });
}

#[test]
fn halves_are_split_joined_and_merged() {
    on_seven_ranks(|world| {
        let (me, odd) = (world.rank(), world.rank() % 2);
        let half = world.split(Some(odd as u32), -(me as i32)).unwrap().unwrap();
        assert_eq!((half.rank(), half.size()), ((6 - me) / 2, 4 - odd));
        let both = half.connect_groups(0, Some((&world, 5 + odd)), 9).unwrap();
        let (pending, request) = both.start_duplicate().unwrap();
        world.engine().wait(request).ok().unwrap();
        let copy = pending.finish();
        assert_eq!(copy.compare(&both), Likeness::Congruent);
        let merged = copy.merge(odd == 0).unwrap();
        assert_eq!(merged.group().world_ranks().collect::<Vec<_>>(), [5, 3, 1, 6, 4, 2, 0]);
        let node = merged.split_by_node(true, 0).unwrap().unwrap();
        assert_eq!(node.size(), [4, 4, 2, 4, 2, 1, 4][me]);
        node.barrier().unwrap();
    });
}
