<!-- A small four-legged robot of our own, for trying `--robot`. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <default>
    <geom type="capsule" contype="1" conaffinity="0" condim="1" rgba="0.85 0.55 0.2 1"/>
    <joint armature="0.01"/>
    <default class="roll"><joint axis="1 0 0" range="-0.7 0.7"/></default>
    <default class="hip"><joint axis="0 1 0" range="-1 2.5"/></default>
    <default class="knee"><joint axis="0 1 0" range="-2.6 -0.5"/></default>
    <default class="segment"><geom size="0.018" fromto="0 0 0 0 0 -0.17" mass="0.5" rgba="0.2 0.2 0.22 1"/></default>
    <default class="paw"><geom type="sphere" size="0.022" mass="0.05"/></default>
  </default>
  <worldbody>
    <body name="trunk" pos="0 0 0.5">
      <freejoint/>
      <geom type="box" size="0.22 0.08 0.05" mass="6"/>
      <body name="front_left_thigh" pos="0.19 0.11 0">
        <joint name="front_left_roll" class="roll"/>
        <joint name="front_left_hip" class="hip"/>
        <geom class="segment"/>
        <body name="front_left_shin" pos="0 0 -0.2">
          <joint name="front_left_knee" class="knee"/>
          <geom class="segment" mass="0.2"/>
          <body name="front_left_paw" pos="0 0 -0.2"><geom class="paw"/></body>
        </body>
      </body>
      <body name="front_right_thigh" pos="0.19 -0.11 0">
        <joint name="front_right_roll" class="roll"/>
        <joint name="front_right_hip" class="hip"/>
        <geom class="segment"/>
        <body name="front_right_shin" pos="0 0 -0.2">
          <joint name="front_right_knee" class="knee"/>
          <geom class="segment" mass="0.2"/>
          <body name="front_right_paw" pos="0 0 -0.2"><geom class="paw"/></body>
        </body>
      </body>
      <body name="rear_left_thigh" pos="-0.19 0.11 0">
        <joint name="rear_left_roll" class="roll"/>
        <joint name="rear_left_hip" class="hip"/>
        <geom class="segment"/>
        <body name="rear_left_shin" pos="0 0 -0.2">
          <joint name="rear_left_knee" class="knee"/>
          <geom class="segment" mass="0.2"/>
          <body name="rear_left_paw" pos="0 0 -0.2"><geom class="paw"/></body>
        </body>
      </body>
      <body name="rear_right_thigh" pos="-0.19 -0.11 0">
        <joint name="rear_right_roll" class="roll"/>
        <joint name="rear_right_hip" class="hip"/>
        <geom class="segment"/>
        <body name="rear_right_shin" pos="0 0 -0.2">
          <joint name="rear_right_knee" class="knee"/>
          <geom class="segment" mass="0.2"/>
          <body name="rear_right_paw" pos="0 0 -0.2"><geom class="paw"/></body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
