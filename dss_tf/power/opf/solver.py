from functools import cached_property
import numpy as np
from dataclasses import replace
from dss_tf.power.cases import CaseBuilder
from dss_tf.power.opf.frame import *
from dss_tf.power.opf.outputs import *
from dss_tf.power.opf.program import *
from dss_tf.power.opf.iterations import *
class OpfSolver:
    def __init__(self, e):
        self.economics=e; self.frame=frame_of(e); self.outputs=outputs_of(e,self.frame); self.program=build_program(e,self.frame,self.outputs)
        net=e.network; d=net.devices.copy()
        d.iloc[e.units.device[~e.units.is_scheduled], d.columns.get_loc('sign')]=0
        self.builder=CaseBuilder(replace(net,devices=d))
    def demands(self,c):
        f=self.frame; fixed=np.zeros((len(f.order)+1,2)); np.add.at(fixed,self.economics.unit_nodes,self.outputs.fixed.reshape(-1,2))
        v=np.where(self.economics.is_held,c.setpoints,self.economics.voltage_bounds[:,0])
        return Demands(c.power.view(float)*(-1/f.base)-fixed[:-1].ravel(),v,c.supplied,c.outages)
    def run(self,d,t,starts=None,p=None):
        p=p or self.program; S=len(d.power)
        r=Attempts(np.empty((S,p.unknowns)),np.empty((S,len(p.scales)),np.float32),np.zeros(S,np.int64),np.zeros(S,bool),np.zeros((S,4)))
        attempt(p,self.frame.order,t,d,np.zeros((0,0),np.float32) if starts is None else starts,np.arange(S),r); return r
