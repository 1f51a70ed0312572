"""Writes one motion in each tool's layout, from the tools' conventions and MuJoCo alone."""

import gzip
import json
import pickle
from functools import cache

import joblib
import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from rl_ext.motion.sources import ReadOptions, load_clips

# Isaac Lab's order, as published for the G1.
ISAAC = [0, 6, 12, 1, 7, 13, 2, 8, 14, 3, 9, 15, 22, 4, 10, 16, 23, 5, 11, 17, 24, 18, 25, 19, 26, 20, 27, 21, 28]
XYZW = [1, 2, 3, 0]
ROOT_NAMES = ["x", "y", "z", "qx", "qy", "qz", "qw"]


@cache
def motion(robot):
    """A walk towards +x, where a wrong quaternion order is upright too. Every joint has its own values."""
    qpos = load_clips(["builtin:walk"], robot)[0].qpos[120:180].astype(np.float64)
    qpos[:, 19:] += np.random.default_rng(0).uniform(-0.2, 0.2, 17)
    qpos.flags.writeable = False
    return qpos


def read(path, robot, **options):
    """Return the one clip at `path`, and all that was said about it."""
    said = []
    (clip,) = load_clips([str(path)], robot, ReadOptions(**options), said.append)
    return clip, "\n".join(said)


def assert_same_poses(actual, expected, atol=2e-6):
    signs = np.sign((actual[:, 3:7] * expected[:, 3:7]).sum(1, keepdims=True))
    np.testing.assert_allclose(np.hstack([actual[:, :3], signs * actual[:, 3:7], actual[:, 7:]]), expected, atol=atol)


def bodies(robot, qpos):
    """Return positions and wxyz quaternions of the 30 bodies."""
    data, pos, quat = mujoco.MjData(robot.model), [], []
    for frame in qpos:
        data.qpos[:] = frame
        mujoco.mj_kinematics(robot.model, data)
        pos.append(data.xpos[1:].copy())
        quat.append(data.xquat[1:].copy())
    return np.array(pos), np.array(quat)


def lowest_point(robot, pose):
    """Return the distance from the floor to the robot, by MuJoCo's collision code."""
    model, data = robot.model, mujoco.MjData(robot.model)
    data.qpos[:] = pose
    mujoco.mj_kinematics(model, data)
    floor = model.geom("floor").id
    solid = [geom for geom in range(model.ngeom) if model.geom_contype[geom] & 1 and geom != floor]
    return min(mujoco.mj_geomDistance(model, data, floor, geom, 10, None) for geom in solid)


def unitree_rows(qpos):
    return np.hstack([qpos[:, :3], qpos[:, 3:7][:, XYZW], qpos[:, 7:]])


def save_csv(path, rows, header=()):
    np.savetxt(path, rows, "%.8f", ",", header=",".join(header), comments="")


def save_npz(path, **fields):
    with path.open("wb") as file:
        np.savez(file, **fields)


def body_fields(robot, qpos, joints=range(29), quat=range(4)):
    pos_w, quat_w = bodies(robot, qpos)
    order = [0, *(1 + j for j in joints)]
    return {
        "fps": np.array([50]),
        "joint_pos": qpos[:, 7:][:, joints],
        "body_pos_w": pos_w[:, order],
        "body_quat_w": quat_w[:, order][..., quat],
    }


def gmr_fields(qpos):
    root_rot = np.asfortranarray(qpos[:, 3:7][:, XYZW])
    fields = {"fps": np.float64(29.87), "root_pos": qpos[:, :3].copy(), "root_rot": root_rot, "dof_pos": qpos[:, 7:]}
    return fields | {"local_body_pos": None, "link_body_list": np.array(["pelvis"], object)}


def asap_fields(qpos):
    return {"root_trans_offset": qpos[:, :3], "root_rot": qpos[:, 3:7][:, XYZW], "dof": qpos[:, 7:], "fps": 30}


def with_object(qpos):
    return np.hstack([qpos, np.tile([1, 0, 0.2, 1, 0, 0, 0], (len(qpos), 1))])


def own_shuffled(path, robot, qpos):
    names = np.array(robot.joint_names, object)[ISAAC]
    save_npz(path, qpos=np.hstack([qpos[:, :7], qpos[:, 7:][:, ISAAC]]), fps=24, joint_names=names)


def seed(path, robot, qpos):
    euler = np.empty((len(qpos), 3))
    for row, (w, x, y, z) in zip(euler, qpos[:, 3:7], strict=True):  # R = Rz Ry Rx
        row[0] = np.arctan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
        row[1] = np.arcsin(2 * (w * y - z * x))
        row[2] = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    root = [f"root_{kind}{axis}" for kind in ("translate", "rotate") for axis in "XYZ"]
    rows = np.column_stack([np.arange(len(qpos)), 100 * qpos[:, :3], np.degrees(euler), np.degrees(qpos[:, 7:])])
    save_csv(path, rows, ["Frame", *root, *(f"{name}_dof" for name in robot.joint_names)])


def world_first(path, robot, qpos):
    fields = body_fields(robot, qpos)
    for key in ("body_pos_w", "body_quat_w"):
        fields[key] = np.concatenate([0 * fields[key][:, :1], fields[key], fields[key][:, -2:]], axis=1)
    save_npz(path, **fields)


def holosoma(path, robot, qpos):
    fields = body_fields(robot, qpos) | {"joint_pos": qpos, "object_pos_w": qpos[:, :3]}
    save_npz(path, **fields, joint_names=robot.joint_names)


def kimodo_npz(path, robot, qpos):
    pos, quat = bodies(robot, qpos)
    swap = np.array([[0, 1, 0], [0, 0, 1], [1, 0, 0]])
    matrices = Rotation.from_quat(quat.reshape(-1, 4), scalar_first=True).as_matrix().reshape(-1, 30, 3, 3)
    points = [*range(7), 6, *range(7, 13), 12, *range(13, 23), 22, *range(23, 30), 29]
    save_npz(path, posed_joints=(pos @ swap.T)[:, points], global_rot_mats=(swap @ matrices @ swap.T)[:, points])


def amp(path, robot, qpos):
    pos, quat = bodies(robot, qpos)
    names = {"dof_names": np.array(robot.joint_names)[ISAAC], "body_names": ["torso_link", "pelvis"]}
    poses = {"body_positions": pos[:, [15, 0]], "body_rotations": quat[:, [15, 0]]}
    save_npz(path, fps=60, dof_positions=qpos[:, 7:][:, ISAAC], **names, **poses)


def mimickit(path, robot, qpos):
    frames = np.hstack([qpos[:, :3], Rotation.from_quat(qpos[:, 3:7][:, XYZW]).as_rotvec(), qpos[:, 7:]])
    path.write_bytes(pickle.dumps({"loop_mode": 0, "fps": 120, "frames": frames.tolist()}))


def protomotions(path, robot, qpos):
    import torch

    pos, quat = bodies(robot, qpos)
    joints = torch.tensor(qpos, dtype=torch.float32)[:, 7:]  # A view, with an offset and a stride.
    poses = {"rigid_body_pos": torch.tensor(pos), "rigid_body_rot": torch.tensor(quat[..., XYZW])}
    torch.save({"fps": 30, "dof_pos": joints, **poses}, path)


def sonic(path, robot, qpos):
    path.mkdir()
    save_csv(path / "joint_pos.csv", qpos[:, 7:][:, ISAAC], [f"joint_{i}" for i in range(29)])
    save_csv(path / "body_pos.csv", qpos[:, :3], [f"body_0_{axis}" for axis in "xyz"])
    save_csv(path / "body_quat.csv", qpos[:, 3:7], [f"body_0_{axis}" for axis in "wxyz"])


def gmr(protocol):
    return lambda path, robot, qpos: path.write_bytes(pickle.dumps(gmr_fields(qpos), protocol))


def gmr_numpy1(path, robot, qpos):
    path.write_bytes(pickle.dumps(gmr_fields(qpos), 2).replace(b"numpy._core", b"numpy.core"))


def asap(compress):
    return lambda path, robot, qpos: joblib.dump({"take": asap_fields(qpos)}, path, compress=compress)


def body_npz(**orders):
    return lambda path, robot, qpos: save_npz(path, **body_fields(robot, qpos, **orders))


def viewer_json(keys):
    def write(path, robot, qpos):
        parts = (qpos[:, 7:], qpos[:, :3], qpos[:, 3:7])
        path.write_text(json.dumps({key: part.tolist() for key, part in zip(keys, parts, strict=True)}))

    return write


def goalkeeper(**options):
    def write(path, robot, qpos):
        import torch

        fields = {"base_position": qpos[:, :3], "base_pose": qpos[:, 3:7][:, XYZW], "joint_position": qpos[:, 7:]}
        torch.save({key: torch.tensor(value) for key, value in fields.items()}, path, **options)

    return write


def gmr_tensors(path, robot, qpos):
    import torch

    path.write_bytes(pickle.dumps(gmr_fields(qpos) | {"root_pos": torch.tensor(qpos)[:, :3]}))


def instinct(path, robot, qpos, body=15):
    pos, quat = bodies(robot, qpos)
    joints = qpos[:, 7:] * [-1 if body and "waist" in name else 1 for name in robot.joint_names]
    base = {"base_pos_w": pos[:, body], "base_quat_w": quat[:, body]}
    save_npz(path, framerate=50.0, joint_names=robot.joint_names, joint_pos=joints, **base)


def library_fields(robot, takes):
    pos, quat = bodies(robot, np.concatenate(list(takes.values())))
    lengths = np.array([len(qpos) for qpos in takes.values()])
    return {
        "gts": pos,
        "grs": quat[..., XYZW],
        "dps": np.concatenate(list(takes.values()))[:, 7:],
        "length_starts": np.cumsum(lengths) - lengths,
        "motion_num_frames": lengths,
        "motion_dt": np.float32([1 / 30, 1 / 50][: len(takes)]),
        "motion_files": tuple(takes),
    }


def zipped_csv(path, robot, qpos):
    with gzip.open(path, "wt") as file:
        save_csv(file, unitree_rows(qpos))


def bare_array(path, robot, qpos):
    with path.open("wb") as file:
        np.save(file, qpos)


# Name: (writer, layout, rate).
WRITERS = {
    "own": (lambda p, r, q: save_npz(p, qpos=q, fps=50.0, joint_names=r.joint_names), "rl_ext_npz", 50),
    "own_shuffled": (own_shuffled, "rl_ext_npz", 24),
    "unitree": (lambda p, r, q: save_csv(p, unitree_rows(q)), "unitree_csv", 30),
    "kimodo_csv": (lambda p, r, q: save_csv(p, q), "kimodo_csv", 30),
    "seed": (seed, "bones_seed_csv", 120),
    "mjlab": (body_npz(), "mjlab_npz", 50),
    "mjlab_xyzw": (body_npz(quat=XYZW), "mjlab_npz", 50),
    "mjlab_more_bodies": (world_first, "mjlab_npz", 50),
    "beyondmimic": (body_npz(joints=ISAAC), "beyondmimic_npz", 50),
    "beyondmimic_xyzw": (body_npz(joints=ISAAC, quat=XYZW), "beyondmimic_npz", 50),
    "holosoma": (holosoma, "holosoma_npz", 50),
    "retargeter": (lambda p, r, q: save_npz(p, qpos=q, fps=30), "retargeter_npz", 30),
    "retargeter_object_period": (lambda p, r, q: save_npz(p, qpos=with_object(q), fps=1 / 30), "retargeter_npz", 30),
    "omniretarget": (
        lambda p, r, q: save_npz(p, qpos=with_object(q)[:, [3, 4, 5, 6, 0, 1, 2, *range(7, 43)]], fps=30),
        "omniretarget_npz",
        30,
    ),
    "kimodo_npz": (kimodo_npz, "kimodo_npz", 30),
    "amp": (amp, "isaaclab_amp_npz", 60),
    **{f"gmr_{protocol}": (gmr(protocol), "gmr_pkl", 29.87) for protocol in (2, 4, 5)},
    "gmr_numpy1": (gmr_numpy1, "gmr_pkl", 29.87),
    "gmr_joblib": (lambda p, r, q: joblib.dump(gmr_fields(q), p), "gmr_pkl", 29.87),
    "mimickit": (mimickit, "mimickit_pkl", 120),
    **{f"asap_{method}": (asap(method), "asap_pkl", 30) for method in (0, 3, "gzip", "bz2", "xz", "lzma")},
    "protomotions": (protomotions, "protomotions_motion", 30),
    "json": (viewer_json(["joint_pos", "root_pos", "root_quat"]), "viewer_json", 50),
    "json_camel_case": (viewer_json(["jointPos", "rootPos", "rootQuat"]), "viewer_json", 50),
    "goalkeeper": (goalkeeper(), "goalkeeper_pt", 30),
    "goalkeeper_old_torch": (goalkeeper(_use_new_zipfile_serialization=False), "goalkeeper_pt", 30),
    "gmr_tensors": (gmr_tensors, "gmr_pkl", 29.87),
    "instinct": (instinct, "instinct_npz", 50),
    "instinct_pelvis": (lambda p, r, q: instinct(p, r, q, body=0), "instinct_npz", 50),
    "library": (lambda p, r, q: joblib.dump(library_fields(r, {"a.motion": q}), p), "protomotions_library", 30),
    "gzip": (zipped_csv, "unitree_csv", 30),
    "npy": (bare_array, "kimodo_csv", 30),
    "centimetres": (lambda p, r, q: save_csv(p, np.hstack([100 * q[:, :3], q[:, 3:]])), "kimodo_csv", 30),
    "degrees": (lambda p, r, q: save_csv(p, np.hstack([q[:, :7], np.degrees(q[:, 7:])])), "kimodo_csv", 30),
    "free_joints_named": (
        lambda p, r, q: save_npz(p, qpos=with_object(q), dt=0.02, dof_names=["root", *r.joint_names, "box"]),
        "rl_ext_npz",
        50,
    ),
    "csv_object": (lambda p, r, q: save_csv(p, with_object(q)), "kimodo_csv", 30),
    "sonic": (sonic, "sonic_folder", 50),
}
