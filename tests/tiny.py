"""Real diffusers pipelines with tiny random weights. Each builder returns a pipeline and arguments for it."""

import diffusers as d
import torch
from PIL import Image

from tests.helpers import SD, randn

BLOCKS = {"block_out_channels": (8, 8), "norm_num_groups": 4, "layers_per_block": 1}


def embeds(*shape, seed=1):
    return randn(*shape, seed=seed, dtype=torch.float32)


def picture(seed=2):
    return embeds(1, 3, 16, 16, seed=seed).sigmoid()


def photo(seed=2, side=16):
    return Image.fromarray((255 * embeds(side, side, 3, seed=seed).sigmoid()).byte().numpy())


def unet(**options):
    kinds = {"down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
    return d.UNet2DModel(**{"sample_size": 8, "attention_head_dim": 4, **kinds, **BLOCKS, **options})


def conditional_unet(**options):
    return d.UNet2DConditionModel(
        sample_size=8,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=8,
        attention_head_dim=2,
        **BLOCKS,
        **options,
    )


def vae(**options):
    kinds = {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
    return d.AutoencoderKL(sample_size=16, **kinds, **BLOCKS, **options)


def without(*names):
    return dict.fromkeys(names)


def ddpm(**options):
    return d.DDPMPipeline(unet(**options), d.DDPMScheduler()), {}


def ddpm_learned_variance():
    return d.DDPMPipeline(unet(out_channels=6), d.DDPMScheduler(variance_type="learned_range")), {}


def ddim():
    return d.DDIMPipeline(unet(), d.DDIMScheduler()), {}


def ldm():
    kinds = {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
    parts = d.VQModel(**kinds, **BLOCKS), unet(in_channels=6), d.DDIMScheduler(clip_sample=False)
    # A random codebook has near ties, which would turn a rounding error in the latents into another code.
    parts[0].quantize.register_forward_hook(lambda _, latents, result: (*latents, *result[1:]))
    return d.LDMSuperResolutionPipeline(*parts), {"image": picture()}


def dit():
    transformer = d.DiTTransformer2DModel(
        sample_size=8, num_layers=1, attention_head_dim=4, num_attention_heads=2, in_channels=4, out_channels=8
    )
    pipe = d.DiTPipeline(transformer, vae(), d.DDIMScheduler(clip_sample=False), id2label={0: "cat", 1: "dog"})
    return pipe, {"class_labels": [1]}


def sd(kind=d.StableDiffusionPipeline, **parts):
    absent = without("text_encoder", "tokenizer", "safety_checker", "feature_extractor")
    scheduler = d.PNDMScheduler(**SD, steps_offset=1, skip_prk_steps=True)
    parts = {"vae": vae(), "unet": conditional_unet(), "scheduler": scheduler, **absent, **parts}
    arguments = {"prompt_embeds": embeds(1, 3, 8), "negative_prompt_embeds": embeds(1, 3, 8, seed=3)}
    return kind(**parts, requires_safety_checker=False), arguments


def sd_with_text():
    """With a tokenizer and a text encoder, for what takes prompts as text."""
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    letters = [chr(code) + end for code in range(97, 123) for end in ("", "</w>")]
    vocabulary = {token: index for index, token in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    encoder = CLIPTextModel(CLIPTextConfig(vocab_size=len(vocabulary), bos_token_id=0, eos_token_id=1, **sizes))
    pipe, _ = sd(text_encoder=encoder, tokenizer=CLIPTokenizer(vocabulary, [], model_max_length=12))
    return pipe, {"prompt": "a cat"}


def sd_img2img():
    pipe, arguments = sd(d.StableDiffusionImg2ImgPipeline)
    return pipe, arguments | {"image": picture(), "strength": 0.6}


def sd_inpaint():
    pipe, arguments = sd(d.StableDiffusionInpaintPipeline)
    mask = torch.zeros(1, 1, 16, 16)
    mask[..., 8:] = 1
    return pipe, arguments | {"image": picture(), "mask_image": mask, "height": 16, "width": 16}


def awake(network):
    """A new ControlNet's output layers are 0, so it would have no effect."""
    for weights in network.parameters():
        if not weights.any():
            torch.nn.init.normal_(weights, std=0.2)
    return network


def controlnet():
    control = awake(d.ControlNetModel.from_unet(conditional_unet(), conditioning_embedding_out_channels=(4, 4)))
    pipe, arguments = sd(d.StableDiffusionControlNetPipeline, controlnet=control)
    return pipe, arguments | {"image": picture(), "guess_mode": True}


def t2i_adapter(count=1):
    adapters = [d.T2IAdapter(channels=[8, 8], num_res_blocks=1, downscale_factor=2) for _ in range(count)]
    blocks = {"down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D")}  # only a first block with attention fits
    network = d.UNet2DConditionModel.from_config(conditional_unet().config, **blocks)
    adapter = d.MultiAdapter(adapters) if count > 1 else adapters[0]
    pipe, arguments = sd(d.StableDiffusionAdapterPipeline, adapter=adapter, unet=network)
    return pipe, arguments | {"image": photo()}


def sdxl(kind=d.StableDiffusionXLPipeline, **parts):
    added = {"addition_embed_type": "text_time", "addition_time_embed_dim": 2}
    network = conditional_unet(**added, projection_class_embeddings_input_dim=16)
    absent = without("text_encoder", "text_encoder_2", "tokenizer", "tokenizer_2")
    scheduler = d.EulerDiscreteScheduler(**SD, steps_offset=1, timestep_spacing="leading")
    pipe = kind(vae=vae(), unet=network, scheduler=scheduler, add_watermarker=False, **absent, **parts)
    arguments = {"prompt_embeds": embeds(1, 3, 8), "pooled_prompt_embeds": embeds(1, 4)}
    return pipe, arguments | {f"negative_{key}": -value for key, value in arguments.items()}


def sdxl_union():
    keys = ("down_block_types", "cross_attention_dim", "attention_head_dim", "addition_embed_type")
    keys += ("addition_time_embed_dim", "projection_class_embeddings_input_dim")
    config = sdxl()[0].unet.config
    sizes = {"num_trans_channel": 8, "num_trans_head": 2, "num_proj_channel": 8, **BLOCKS}
    control = d.ControlNetUnionModel(
        **{key: config[key] for key in keys}, **sizes, conditioning_embedding_out_channels=(4, 4)
    )
    return sdxl(d.StableDiffusionXLControlNetUnionPipeline, controlnet=awake(control))


def masked_text():
    arguments = {"prompt_embeds": embeds(1, 3, 8), "prompt_attention_mask": torch.ones(1, 3)}
    return arguments | {f"negative_{key}": value.abs() for key, value in arguments.items()} | {"negative_prompt": None}


def pixart():
    transformer = d.PixArtTransformer2DModel(
        sample_size=8,
        num_layers=1,
        attention_head_dim=4,
        num_attention_heads=2,
        cross_attention_dim=8,
        caption_channels=8,
    )
    pipe = d.PixArtAlphaPipeline(None, None, vae(), transformer, d.DPMSolverMultistepScheduler())
    return pipe, masked_text() | {"use_resolution_binning": False}


def sana():
    heads = {"num_attention_heads": 2, "attention_head_dim": 4, "num_cross_attention_heads": 2}
    sizes = {"cross_attention_head_dim": 4, "cross_attention_dim": 8, "caption_channels": 8, "sample_size": 4}
    transformer = d.SanaTransformer2DModel(in_channels=4, out_channels=4, num_layers=1, **heads, **sizes)
    scheduler = d.DPMSolverMultistepScheduler(use_flow_sigmas=True, prediction_type="flow_prediction", flow_shift=3.0)
    pipe = d.SanaPipeline(None, None, None, transformer, scheduler)
    return pipe, masked_text() | {"use_resolution_binning": False, "height": 128, "width": 128}


def deepfloyd():
    network = conditional_unet(in_channels=3, out_channels=6)
    scheduler = d.DDPMScheduler(beta_schedule="squaredcos_cap_v2", thresholding=True, variance_type="learned_range")
    pipe = d.IFPipeline(None, None, network, scheduler, None, None, None, requires_safety_checker=False)
    return pipe, {"prompt_embeds": embeds(1, 3, 8), "negative_prompt_embeds": embeds(1, 3, 8, seed=3)}


def kandinsky():
    image = {"addition_embed_type": "image", "encoder_hid_dim": 8, "encoder_hid_dim_type": "image_proj"}
    movq = d.VQModel(latent_channels=4, vq_embed_dim=4, block_out_channels=(8,), norm_num_groups=4)
    scheduler = d.DDPMScheduler(**SD, clip_sample=False, variance_type="learned_range")
    pipe = d.KandinskyV22Pipeline(conditional_unet(out_channels=8, **image), scheduler, movq)
    return pipe, {"image_embeds": embeds(1, 8), "negative_image_embeds": embeds(1, 8, seed=3), "height": 8, "width": 8}


def kandinsky_hint():
    base, arguments = kandinsky()
    network = d.UNet2DConditionModel.from_config(base.unet.config, in_channels=8, addition_embed_type="image_hint")
    pipe = d.KandinskyV22ControlnetPipeline(network, base.scheduler, base.movq)
    return pipe, arguments | {"hint": embeds(1, 3, 64, 64)}


def latte():
    sizes = {"attention_head_dim": 8, "num_attention_heads": 2, "cross_attention_dim": 16, "caption_channels": 8}
    norm = {"norm_type": "ada_norm_single", "num_embeds_ada_norm": 1000, "norm_elementwise_affine": False}
    transformer = d.LatteTransformer3DModel(
        sample_size=8, num_layers=1, patch_size=2, in_channels=4, out_channels=8, video_length=2, **sizes, **norm
    )
    pipe = d.LattePipeline(None, None, vae(), transformer, d.DDIMScheduler(clip_sample=False))
    text = {
        "prompt_embeds": embeds(1, 3, 8),
        "negative_prompt_embeds": embeds(1, 3, 8, seed=3),
        "negative_prompt": None,
    }
    return pipe, text | {"video_length": 2, "mask_feature": False}


def sd3(**scheduler):
    sizes = {"joint_attention_dim": 8, "caption_projection_dim": 8, "pooled_projection_dim": 4}
    transformer = d.SD3Transformer2DModel(
        sample_size=8, in_channels=4, out_channels=4, num_layers=1, attention_head_dim=4, num_attention_heads=2, **sizes
    )
    absent = without(*(f"{part}{n}" for part in ("text_encoder", "tokenizer") for n in ("", "_2", "_3")))
    flow = d.FlowMatchEulerDiscreteScheduler(shift=3.0, **scheduler)
    pipe = d.StableDiffusion3Pipeline(transformer=transformer, scheduler=flow, vae=vae(shift_factor=0.0), **absent)
    arguments = {"prompt_embeds": embeds(1, 3, 8), "pooled_prompt_embeds": embeds(1, 4)}
    return pipe, arguments | {f"negative_{key}": -value for key, value in arguments.items()}


def sd3_controlnet():
    base, arguments = sd3()
    control = awake(d.SD3ControlNetModel.from_transformer(base.transformer, 1, 0, load_weights_from_transformer=False))
    base.transformer = d.SD3Transformer2DModel.from_config(base.transformer.config, num_layers=2)
    pipe = d.StableDiffusion3ControlNetPipeline(**base.components, controlnet=control)
    return pipe, arguments | {"control_image": photo()}


def sd3_dynamic():
    return sd3(use_dynamic_shifting=True)


FLUX = {"in_channels": 16, "num_layers": 1, "attention_head_dim": 8, "num_attention_heads": 2}
FLUX |= {"joint_attention_dim": 8, "pooled_projection_dim": 4, "axes_dims_rope": (2, 2, 4)}


def flux(kind=d.FluxPipeline, **parts):
    transformer = d.FluxTransformer2DModel(**FLUX, num_single_layers=1)
    absent = without("text_encoder", "tokenizer", "text_encoder_2", "tokenizer_2")
    scheduler = d.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    pipe = kind(scheduler=scheduler, vae=vae(shift_factor=0.0), transformer=transformer, **absent, **parts)
    return pipe, {"prompt_embeds": embeds(1, 3, 8), "pooled_prompt_embeds": embeds(1, 4), "height": 32, "width": 32}


def flux_controlnet():
    control = awake(d.FluxControlNetModel(**FLUX, num_single_layers=0))
    pipe, arguments = flux(d.FluxControlNetPipeline, controlnet=control)
    return pipe, arguments | {"control_image": picture()}


def flux_fill():
    pipe, arguments = flux(d.FluxFillPipeline)
    pipe.transformer = d.FluxTransformer2DModel(**FLUX | {"in_channels": 48}, out_channels=16, num_single_layers=1)
    return pipe, arguments | {"image": photo(side=32), "mask_image": Image.new("L", (32, 32), 255)}


def flux2():
    sizes = {"attention_head_dim": 16, "num_attention_heads": 1, "joint_attention_dim": 8, "axes_dims_rope": [4] * 4}
    transformer = d.Flux2Transformer2DModel(
        in_channels=4, num_layers=1, num_single_layers=1, guidance_embeds=False, **sizes
    )
    kinds = {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
    coder = d.AutoencoderKLFlux2(**kinds, **BLOCKS | {"block_out_channels": (4,) * 4}, latent_channels=1)
    scheduler = d.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    pipe = d.Flux2KleinPipeline(scheduler, coder, None, None, transformer, is_distilled=True)
    return pipe, {"prompt_embeds": embeds(1, 3, 8), "height": 64, "width": 64, "guidance_scale": 1.0}


def flux_img2img():
    pipe, arguments = flux(d.FluxImg2ImgPipeline)
    return pipe, arguments | {"image": picture(), "strength": 0.6}


def qwen_image():
    sizes = {"attention_head_dim": 8, "num_attention_heads": 2, "joint_attention_dim": 8, "axes_dims_rope": (2, 2, 4)}
    transformer = d.QwenImageTransformer2DModel(in_channels=16, out_channels=4, num_layers=1, **sizes)
    scheduler = d.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True, shift_terminal=0.02)
    pipe = d.QwenImagePipeline(scheduler, None, None, None, transformer)
    text = {"prompt_embeds": embeds(1, 3, 8), "prompt_embeds_mask": torch.ones(1, 3, dtype=torch.long)}
    return pipe, text | {"height": 32, "width": 32, "true_cfg_scale": 1.0}


def wan(kind=d.WanPipeline):
    sizes = {"attention_head_dim": 12, "text_dim": 8, "freq_dim": 8, "ffn_dim": 8, "rope_max_seq_len": 16}
    transformer = d.WanTransformer3DModel(num_attention_heads=2, num_layers=1, **sizes)
    coder = d.AutoencoderKLWan(base_dim=3, dim_mult=[1, 1, 1, 1], num_res_blocks=1)
    scheduler = d.UniPCMultistepScheduler(use_flow_sigmas=True, prediction_type="flow_prediction", flow_shift=3.0)
    pipe = kind(tokenizer=None, text_encoder=None, transformer=transformer, vae=coder, scheduler=scheduler)
    text = {"prompt_embeds": embeds(1, 3, 8), "negative_prompt_embeds": embeds(1, 3, 8, seed=3)}
    return pipe, text | {"height": 16, "width": 16} | ({"num_frames": 5} if kind is d.WanPipeline else {})


def wan_video2video():
    pipe, arguments = wan(d.WanVideoToVideoPipeline)
    return pipe, arguments | {"video": [Image.new("RGB", (16, 16), (200, 30, 90))] * 5, "strength": 0.6}


WITHOUT_LATENTS = (
    d.DDPMPipeline,
    d.DDIMPipeline,
    d.DiTPipeline,
    d.IFPipeline,
    d.KandinskyV22ControlnetPipeline,
    d.LDMSuperResolutionPipeline,
)


def call(pipe, arguments, steps=5, **more):
    """The pipeline's output as a tensor: latents where it offers them."""
    for part in pipe.components.values():
        if isinstance(part, torch.nn.Module):
            part.eval()
    pipe.set_progress_bar_config(disable=True)
    kind = "np" if isinstance(pipe, WITHOUT_LATENTS) else "latent"
    options = {"output_type": kind, "generator": torch.Generator().manual_seed(0)}
    return torch.as_tensor(pipe(**(arguments | options | more), num_inference_steps=steps, return_dict=False)[0])


def warmed(name):
    """The pipeline of this name and its arguments, after a call that puts its networks in evaluation mode."""
    pipe, arguments = globals()[name]()
    call(pipe, arguments, 2)
    return pipe, arguments
