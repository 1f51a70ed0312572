<!-- Unitree G1, 29 joints. The shapes are our own. Link and joint figures are Unitree's, under this licence:

Copyright (c) 2016-2023 HangZhou YuShu TECHNOLOGY CO.,LTD. ("Unitree Robotics")
All rights reserved.

Redistribution and use in source and binary forms, with or without
modification, are permitted provided that the following conditions are met:

* Redistributions of source code must retain the above copyright notice, this
  list of conditions and the following disclaimer.

* Redistributions in binary form must reproduce the above copyright notice,
  this list of conditions and the following disclaimer in the documentation
  and/or other materials provided with the distribution.

* Neither the name of the copyright holder nor the names of its
  contributors may be used to endorse or promote products derived from
  this software without specific prior written permission.

THIS SOFTWARE IS PROVIDED BY THE COPYRIGHT HOLDERS AND CONTRIBUTORS "AS IS"
AND ANY EXPRESS OR IMPLIED WARRANTIES, INCLUDING, BUT NOT LIMITED TO, THE
IMPLIED WARRANTIES OF MERCHANTABILITY AND FITNESS FOR A PARTICULAR PURPOSE ARE
DISCLAIMED. IN NO EVENT SHALL THE COPYRIGHT HOLDER OR CONTRIBUTORS BE LIABLE
FOR ANY DIRECT, INDIRECT, INCIDENTAL, SPECIAL, EXEMPLARY, OR CONSEQUENTIAL
DAMAGES (INCLUDING, BUT NOT LIMITED TO, PROCUREMENT OF SUBSTITUTE GOODS OR
SERVICES; LOSS OF USE, DATA, OR PROFITS; OR BUSINESS INTERRUPTION) HOWEVER
CAUSED AND ON ANY THEORY OF LIABILITY, WHETHER IN CONTRACT, STRICT LIABILITY,
OR TORT (INCLUDING NEGLIGENCE OR OTHERWISE) ARISING IN ANY WAY OUT OF THE USE
OF THIS SOFTWARE, EVEN IF ADVISED OF THE POSSIBILITY OF SUCH DAMAGE.
-->
<mujoco model="g1">
  <compiler angle="radian"/>
  <default>
    <!-- Contact bit 1 is the floor and bit 2 the robot. -->
    <geom type="capsule" group="3"/>
    <default class="solid"><geom contype="3" conaffinity="2" condim="1"/></default>
    <default class="instep"><geom contype="2" conaffinity="2" condim="1"/></default>
    <default class="sole"><geom type="sphere" size="0.01" contype="1" conaffinity="0"/></default>
    <default class="shell"><geom contype="0" conaffinity="0" group="2" rgba="0.8 0.82 0.85 1"/></default>
    <default class="dark"><geom contype="0" conaffinity="0" group="2" rgba="0.2 0.21 0.24 1"/></default>
    <default class="visor"><geom contype="0" conaffinity="0" group="2" rgba="0.2 0.7 1 1"/></default>
  </default>
  <worldbody>
    <body name="pelvis" pos="0 0 0.793">
      <inertial mass="3.813" pos="0 0 -0.07605" quat="0.9999999 0 -0.000399148 0" diaginertia="0.010549 0.0093089 0.0079184"/>
      <freejoint name="root"/>
      <geom class="solid" type="sphere" size="0.07" pos="0 0 -0.08"/>
      <geom class="dark" type="ellipsoid" size="0.072 0.085 0.075" pos="0 0 -0.07"/>
      <body name="left_hip_pitch_link" pos="0 0.064452 -0.1027">
        <inertial mass="1.35" pos="0.002741 0.047791 -0.02606" quat="0.9548625 0.2939641 0.03025561 0.03012201" diaginertia="0.00181517 0.00153422 0.00116212"/>
        <joint name="left_hip_pitch_joint" axis="0 1 0" range="-2.5307 2.8798" armature="0.0101775"/>
        <geom class="dark" type="cylinder" size="0.048" fromto="0 -0.005 0 0 0.07 0"/>
        <body name="left_hip_roll_link" pos="0 0.052 -0.030465" quat="0.9961787 0 -0.08733857 0">
          <inertial mass="1.52" pos="0.029812 -0.001045 -0.087934" quat="0.9778078 -1.97119e-05 0.205576 -0.04037929" diaginertia="0.00254986 0.00241169 0.00148755"/>
          <joint name="left_hip_roll_joint" axis="1 0 0" range="-0.5236 2.9671" armature="0.0251019"/>
          <geom class="solid" size="0.06" fromto="0.02 0 0 0.02 0 -0.08"/>
          <geom class="shell" size="0.05" fromto="0.015 0 -0.01 0.022 0 -0.09"/>
          <body name="left_hip_yaw_link" pos="0.025001 0 -0.12412">
            <inertial mass="1.702" pos="-0.057709 -0.010981 -0.15078" quat="0.6005979 0.15832 0.223482 0.7511809" diaginertia="0.00776166 0.00717575 0.00160139"/>
            <joint name="left_hip_yaw_joint" axis="0 0 1" range="-2.7576 2.7576" armature="0.0101775"/>
            <geom class="solid" size="0.055" fromto="0 0 -0.03 -0.06 0 -0.17"/>
            <geom class="shell" size="0.052" fromto="0 0 -0.01 -0.06 0 -0.145"/>
            <body name="left_knee_link" pos="-0.078273 0.0021489 -0.17734" quat="0.9961787 0 0.08733857 0">
              <inertial mass="1.932" pos="0.005457 0.003964 -0.12074" quat="0.9234179 -0.0327699 0.0158246 0.3820669" diaginertia="0.0113804 0.0112778 0.00146458"/>
              <joint name="left_knee_joint" axis="0 1 0" range="-0.087267 2.8798" armature="0.0251019"/>
              <geom class="solid" size="0.045" fromto="0.01 0 0 0.01 0 -0.15"/>
              <geom class="solid" size="0.03" fromto="0.01 0 -0.2 0.01 0 -0.28"/>
              <geom class="dark" type="cylinder" size="0.042" fromto="0 -0.048 0 0 0.048 0"/>
              <geom class="shell" type="ellipsoid" size="0.05 0.045 0.13" pos="0.003 0 -0.11"/>
              <geom class="shell" size="0.026" fromto="0.005 0 -0.15 0.002 0 -0.275"/>
              <body name="left_ankle_pitch_link" pos="0 -9.4445e-05 -0.30001">
                <inertial mass="0.074" pos="-0.007269 0 0.011137" quat="0.603053 0.369225 0.369225 0.603053" diaginertia="1.89e-05 1.40805e-05 6.9195e-06"/>
                <joint name="left_ankle_pitch_joint" axis="0 1 0" range="-0.87267 0.5236" armature="0.00721945"/>
                <geom class="dark" type="sphere" size="0.027"/>
                <body name="left_ankle_roll_link" pos="0 0 -0.017558">
                  <inertial mass="0.608" pos="0.026505 0 -0.016425" quat="-0.0004810918 0.7284817 -0.0006189668 0.6850648" diaginertia="0.00167218 0.0016161 0.000217621"/>
                  <joint name="left_ankle_roll_joint" axis="1 0 0" range="-0.2618 0.2618" armature="0.00721945"/>
                  <geom class="sole" pos="-0.05 -0.018 -0.025"/>
                  <geom class="sole" pos="-0.05 0.018 -0.025"/>
                  <geom class="sole" pos="0.125 -0.022 -0.025"/>
                  <geom class="sole" pos="0.125 0.022 -0.025"/>
                  <geom class="instep" size="0.028" fromto="-0.035 0 -0.012 0.11 0 -0.012"/>
                  <geom class="dark" type="box" size="0.093 0.03 0.007" pos="0.039 0 -0.028"/>
                  <geom class="shell" type="ellipsoid" size="0.092 0.031 0.019" pos="0.037 0 -0.016"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="right_hip_pitch_link" pos="0 -0.064452 -0.1027">
        <inertial mass="1.35" pos="0.002741 -0.047791 -0.02606" quat="0.9548625 -0.2939641 0.03025561 -0.03012201" diaginertia="0.00181517 0.00153422 0.00116212"/>
        <joint name="right_hip_pitch_joint" axis="0 1 0" range="-2.5307 2.8798" armature="0.0101775"/>
        <geom class="dark" type="cylinder" size="0.048" fromto="0 0.005 0 0 -0.07 0"/>
        <body name="right_hip_roll_link" pos="0 -0.052 -0.030465" quat="0.9961787 0 -0.08733857 0">
          <inertial mass="1.52" pos="0.029812 0.001045 -0.087934" quat="0.9778078 1.97119e-05 0.205576 0.04037929" diaginertia="0.00254986 0.00241169 0.00148755"/>
          <joint name="right_hip_roll_joint" axis="1 0 0" range="-2.9671 0.5236" armature="0.0251019"/>
          <geom class="solid" size="0.06" fromto="0.02 0 0 0.02 0 -0.08"/>
          <geom class="shell" size="0.05" fromto="0.015 0 -0.01 0.022 0 -0.09"/>
          <body name="right_hip_yaw_link" pos="0.025001 0 -0.12412">
            <inertial mass="1.702" pos="-0.057709 0.010981 -0.15078" quat="0.7511809 0.223482 0.15832 0.6005979" diaginertia="0.00776166 0.00717575 0.00160139"/>
            <joint name="right_hip_yaw_joint" axis="0 0 1" range="-2.7576 2.7576" armature="0.0101775"/>
            <geom class="solid" size="0.055" fromto="0 0 -0.03 -0.06 0 -0.17"/>
            <geom class="shell" size="0.052" fromto="0 0 -0.01 -0.06 0 -0.145"/>
            <body name="right_knee_link" pos="-0.078273 -0.0021489 -0.17734" quat="0.9961787 0 0.08733857 0">
              <inertial mass="1.932" pos="0.005457 -0.003964 -0.12074" quat="0.9234389 0.0345276 0.0116333 -0.382012" diaginertia="0.011374 0.0112843 0.00146452"/>
              <joint name="right_knee_joint" axis="0 1 0" range="-0.087267 2.8798" armature="0.0251019"/>
              <geom class="solid" size="0.045" fromto="0.01 0 0 0.01 0 -0.15"/>
              <geom class="solid" size="0.03" fromto="0.01 0 -0.2 0.01 0 -0.28"/>
              <geom class="dark" type="cylinder" size="0.042" fromto="0 -0.048 0 0 0.048 0"/>
              <geom class="shell" type="ellipsoid" size="0.05 0.045 0.13" pos="0.003 0 -0.11"/>
              <geom class="shell" size="0.026" fromto="0.005 0 -0.15 0.002 0 -0.275"/>
              <body name="right_ankle_pitch_link" pos="0 9.4445e-05 -0.30001">
                <inertial mass="0.074" pos="-0.007269 0 0.011137" quat="0.603053 0.369225 0.369225 0.603053" diaginertia="1.89e-05 1.40805e-05 6.9195e-06"/>
                <joint name="right_ankle_pitch_joint" axis="0 1 0" range="-0.87267 0.5236" armature="0.00721945"/>
                <geom class="dark" type="sphere" size="0.027"/>
                <body name="right_ankle_roll_link" pos="0 0 -0.017558">
                  <inertial mass="0.608" pos="0.026505 0 -0.016425" quat="0.0004810918 0.7284817 0.0006189668 0.6850648" diaginertia="0.00167218 0.0016161 0.000217621"/>
                  <joint name="right_ankle_roll_joint" axis="1 0 0" range="-0.2618 0.2618" armature="0.00721945"/>
                  <geom class="sole" pos="-0.05 -0.018 -0.025"/>
                  <geom class="sole" pos="-0.05 0.018 -0.025"/>
                  <geom class="sole" pos="0.125 -0.022 -0.025"/>
                  <geom class="sole" pos="0.125 0.022 -0.025"/>
                  <geom class="instep" size="0.028" fromto="-0.035 0 -0.012 0.11 0 -0.012"/>
                  <geom class="dark" type="box" size="0.093 0.03 0.007" pos="0.039 0 -0.028"/>
                  <geom class="shell" type="ellipsoid" size="0.092 0.031 0.019" pos="0.037 0 -0.016"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="waist_yaw_link" pos="0 0 0">
        <inertial mass="0.214" pos="0.003494 0.000233 0.018034" quat="0.289697 0.591001 -0.337795 0.672821" diaginertia="0.000163531 0.000107714 0.000102205"/>
        <joint name="waist_yaw_joint" axis="0 0 1" range="-2.618 2.618" armature="0.0101775"/>
        <geom class="dark" type="cylinder" size="0.05" fromto="0 0 -0.01 0 0 0.07"/>
        <body name="waist_roll_link" pos="-0.0039635 0 0.044">
          <inertial mass="0.086" pos="0 2.3e-05 0" quat="0.5 0.5 -0.5 0.5" diaginertia="8.245e-06 7.079e-06 6.339e-06"/>
          <joint name="waist_roll_joint" axis="1 0 0" range="-0.52 0.52" armature="0.00721945"/>
          <body name="torso_link" pos="0 0 0">
            <inertial mass="7.818" pos="0.00203158 0.000339683 0.184568" quat="0.9998026 -6.033187e-05 0.01982559 0.001319859" diaginertia="0.121847 0.109825 0.0273735"/>
            <joint name="waist_pitch_joint" axis="0 1 0" range="-0.52 0.52" armature="0.00721945"/>
            <geom class="solid" size="0.09" fromto="0.01 0 0.08 0.01 0 0.2"/>
            <geom class="solid" type="sphere" size="0.06" pos="0 0 0.43"/>
            <geom class="dark" type="ellipsoid" size="0.058 0.07 0.09" pos="0.003 0 0.07"/>
            <geom class="shell" size="0.064" fromto="0.004 0.018 0.115 0.004 0.044 0.232"/>
            <geom class="shell" size="0.064" fromto="0.004 -0.018 0.115 0.004 -0.044 0.232"/>
            <geom class="shell" size="0.064" fromto="0.004 -0.044 0.232 0.004 0.044 0.232"/>
            <geom class="shell" size="0.064" fromto="0.004 -0.018 0.115 0.004 0.018 0.115"/>
            <geom class="shell" type="box" size="0.0636 0.024 0.0585" pos="0.004 0 0.1735"/>
            <geom class="dark" type="box" size="0.014 0.04 0.06" pos="-0.06 0 0.19"/>
            <geom class="visor" size="0.005" fromto="0.066 -0.02 0.225 0.066 0.02 0.225"/>
            <geom class="dark" type="cylinder" size="0.028" fromto="0 0 0.28 0.005 0 0.36"/>
            <geom class="shell" type="ellipsoid" size="0.068 0.062 0.078" pos="0.004 0 0.405"/>
            <geom class="dark" type="ellipsoid" size="0.056 0.055 0.062" pos="0.026 0 0.4"/>
            <geom class="dark" type="cylinder" size="0.022" fromto="0 -0.064 0.402 0 0.064 0.402"/>
            <geom class="visor" type="ellipsoid" size="0.046 0.052 0.014" pos="0.039 0 0.41"/>
            <body name="left_shoulder_pitch_link" pos="0.0039563 0.10022 0.24778" quat="0.9902641 0.139201 1.38722e-05 -9.868681e-05">
              <inertial mass="0.718" pos="0 0.035892 -0.011628" quat="0.6541519 0.0130458 -0.326267 0.6822499" diaginertia="0.000465864 0.000432842 0.000406394"/>
              <joint name="left_shoulder_pitch_joint" axis="0 1 0" range="-3.0892 2.6704" armature="0.00360972"/>
              <geom class="dark" type="cylinder" size="0.036" fromto="0 0 0 0 0.04 0"/>
              <body name="left_shoulder_roll_link" pos="0 0.038 -0.013831" quat="0.9902682 -0.139172 0 0">
                <inertial mass="0.643" pos="-0.000227 0.00727 -0.063243" quat="0.701256 -0.0196223 -0.00710317 0.712604" diaginertia="0.000691311 0.000618011 0.000388977"/>
                <joint name="left_shoulder_roll_joint" axis="1 0 0" range="-1.5882 2.2515" armature="0.00360972"/>
                <geom class="shell" size="0.038" fromto="0 0.004 0 0 0.006 -0.05"/>
                <body name="left_shoulder_yaw_link" pos="0 0.00624 -0.1032">
                  <inertial mass="0.734" pos="0.010773 -0.002949 -0.072009" quat="0.7168787 -0.09648286 -0.06799417 0.6871337" diaginertia="0.00106187 0.00103217 0.000400661"/>
                  <joint name="left_shoulder_yaw_joint" axis="0 0 1" range="-2.618 2.618" armature="0.00360972"/>
                  <geom class="solid" size="0.035" fromto="0 0 0.05 0 0 -0.08"/>
                  <geom class="shell" size="0.031" fromto="0 0 0.04 0.01 0 -0.06"/>
                  <body name="left_elbow_link" pos="0.015783 0 -0.080518">
                    <inertial mass="0.6" pos="0.064956 0.004454 -0.010062" quat="0.5417652 0.6361323 0.3888212 0.3881292" diaginertia="0.000443035 0.000421612 0.000259353"/>
                    <joint name="left_elbow_joint" axis="0 1 0" range="-1.0472 2.0944" armature="0.00360972"/>
                    <geom class="solid" size="0.035" fromto="-0.01 0 -0.01 0.08 0 -0.01"/>
                    <geom class="dark" type="cylinder" size="0.031" fromto="0 -0.033 0 0 0.033 0"/>
                    <geom class="shell" size="0.029" fromto="0.025 0 -0.008 0.1 0 -0.01"/>
                    <body name="left_wrist_roll_link" pos="0.1 0.00188791 -0.01">
                      <inertial mass="0.085445" pos="0.0171394 0.000537591 4.8864e-07" quat="0.5753384 0.4116673 -0.5749064 0.4110943" diaginertia="5.48211e-05 4.96646e-05 3.57798e-05"/>
                      <joint name="left_wrist_roll_joint" axis="1 0 0" range="-1.97222 1.97222" armature="0.00360972"/>
                      <body name="left_wrist_pitch_link" pos="0.038 0 0">
                        <inertial mass="0.48405" pos="0.0229999 -0.00111685 -0.00111658" quat="0.2499978 0.6613625 0.2930358 0.6436076" diaginertia="0.000430353 0.000429873 0.000164648"/>
                        <joint name="left_wrist_pitch_joint" axis="0 1 0" range="-1.61443 1.61443" armature="0.00425"/>
                        <geom class="solid" size="0.035" fromto="-0.01 0 0 0.06 0 0"/>
                        <geom class="shell" size="0.026" fromto="-0.015 0 0 0.04 0 0"/>
                        <body name="left_wrist_yaw_link" pos="0.046 0 0">
                          <inertial mass="0.254576" pos="0.0708244 0.000191745 0.00161742" quat="0.5105708 0.5262948 0.4680779 0.4931879" diaginertia="0.000646113 0.000559993 0.000147566"/>
                          <joint name="left_wrist_yaw_joint" axis="0 0 1" range="-1.61443 1.61443" armature="0.00425"/>
                          <geom class="solid" size="0.035" fromto="0.07 0 0 0.15 -0.02 0"/>
                          <geom class="dark" size="0.02" fromto="0.01 0 0 0.06 0 0"/>
                          <geom class="dark" type="ellipsoid" size="0.055 0.018 0.034" pos="0.105 -0.004 0"/>
                          <geom class="dark" size="0.01" fromto="0.07 -0.004 0.018 0.108 -0.016 0.046"/>
                        </body>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
            <body name="right_shoulder_pitch_link" pos="0.0039563 -0.10021 0.24778" quat="0.9902641 -0.139201 1.38722e-05 9.868681e-05">
              <inertial mass="0.718" pos="0 -0.035892 -0.011628" quat="0.6822499 -0.326267 0.0130458 0.6541519" diaginertia="0.000465864 0.000432842 0.000406394"/>
              <joint name="right_shoulder_pitch_joint" axis="0 1 0" range="-3.0892 2.6704" armature="0.00360972"/>
              <geom class="dark" type="cylinder" size="0.036" fromto="0 0 0 0 -0.04 0"/>
              <body name="right_shoulder_roll_link" pos="0 -0.038 -0.013831" quat="0.9902682 0.139172 0 0">
                <inertial mass="0.643" pos="-0.000227 -0.00727 -0.063243" quat="0.712604 -0.00710317 -0.0196223 0.701256" diaginertia="0.000691311 0.000618011 0.000388977"/>
                <joint name="right_shoulder_roll_joint" axis="1 0 0" range="-2.2515 1.5882" armature="0.00360972"/>
                <geom class="shell" size="0.038" fromto="0 -0.004 0 0 -0.006 -0.05"/>
                <body name="right_shoulder_yaw_link" pos="0 -0.00624 -0.1032">
                  <inertial mass="0.734" pos="0.010773 0.002949 -0.072009" quat="0.6871337 -0.06799417 -0.09648286 0.7168787" diaginertia="0.00106187 0.00103217 0.000400661"/>
                  <joint name="right_shoulder_yaw_joint" axis="0 0 1" range="-2.618 2.618" armature="0.00360972"/>
                  <geom class="solid" size="0.035" fromto="0 0 0.05 0 0 -0.08"/>
                  <geom class="shell" size="0.031" fromto="0 0 0.04 0.01 0 -0.06"/>
                  <body name="right_elbow_link" pos="0.015783 0 -0.080518">
                    <inertial mass="0.6" pos="0.064956 -0.004454 -0.010062" quat="0.3881292 0.3888212 0.6361323 0.5417652" diaginertia="0.000443035 0.000421612 0.000259353"/>
                    <joint name="right_elbow_joint" axis="0 1 0" range="-1.0472 2.0944" armature="0.00360972"/>
                    <geom class="solid" size="0.035" fromto="-0.01 0 -0.01 0.08 0 -0.01"/>
                    <geom class="dark" type="cylinder" size="0.031" fromto="0 -0.033 0 0 0.033 0"/>
                    <geom class="shell" size="0.029" fromto="0.025 0 -0.008 0.1 0 -0.01"/>
                    <body name="right_wrist_roll_link" pos="0.1 -0.00188791 -0.01">
                      <inertial mass="0.085445" pos="0.0171394 -0.000537591 4.8864e-07" quat="0.4116673 0.5753384 -0.4110943 0.5749064" diaginertia="5.48211e-05 4.96646e-05 3.57798e-05"/>
                      <joint name="right_wrist_roll_joint" axis="1 0 0" range="-1.97222 1.97222" armature="0.00360972"/>
                      <body name="right_wrist_pitch_link" pos="0.038 0 0">
                        <inertial mass="0.48405" pos="0.0229999 0.00111685 -0.00111658" quat="0.6436076 0.2930358 0.6613625 0.2499978" diaginertia="0.000430353 0.000429873 0.000164648"/>
                        <joint name="right_wrist_pitch_joint" axis="0 1 0" range="-1.61443 1.61443" armature="0.00425"/>
                        <geom class="solid" size="0.035" fromto="-0.01 0 0 0.06 0 0"/>
                        <geom class="shell" size="0.026" fromto="-0.015 0 0 0.04 0 0"/>
                        <body name="right_wrist_yaw_link" pos="0.046 0 0">
                          <inertial mass="0.254576" pos="0.0708244 -0.000191745 0.00161742" quat="0.4931879 0.4680779 0.5262948 0.5105708" diaginertia="0.000646113 0.000559993 0.000147566"/>
                          <joint name="right_wrist_yaw_joint" axis="0 0 1" range="-1.61443 1.61443" armature="0.00425"/>
                          <geom class="solid" size="0.035" fromto="0.07 0 0 0.15 0.02 0"/>
                          <geom class="dark" size="0.02" fromto="0.01 0 0 0.06 0 0"/>
                          <geom class="dark" type="ellipsoid" size="0.055 0.018 0.034" pos="0.105 0.004 0"/>
                          <geom class="dark" size="0.01" fromto="0.07 0.004 0.018 0.108 0.016 0.046"/>
                        </body>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <contact>
    <exclude body1="pelvis" body2="left_hip_roll_link"/>
    <exclude body1="left_elbow_link" body2="left_wrist_pitch_link"/>
    <exclude body1="pelvis" body2="right_hip_roll_link"/>
    <exclude body1="right_elbow_link" body2="right_wrist_pitch_link"/>
    <exclude body1="left_knee_link" body2="left_ankle_roll_link"/>
    <exclude body1="right_knee_link" body2="right_ankle_roll_link"/>
  </contact>
</mujoco>
